"""Adds conversations to a store: only what is new, and only once everything has been checked."""

from collections.abc import Sequence
from dataclasses import dataclass

from threadkeep._api.sessions.session import Session
from threadkeep._api.store import Store
from threadkeep._cli.options import or_any
from threadkeep._context.inputs import InputsChange, draft_inputs, gather
from threadkeep._context.policy import Policy
from threadkeep._errors import ConflictError, InputError, NotFoundError, OwnershipError
from threadkeep._log import tool_runs
from threadkeep._log.catalog import require_id
from threadkeep._log.entries import Draft, EntryIndex, Kind
from threadkeep._log.reader import Reader, session_name
from threadkeep._messages.record import Record
from threadkeep._models.profile import to_profile
from threadkeep._plain import MAX_BATCH_BYTES
from threadkeep._storage import clock
from threadkeep._storage.codec import pack_plain
from threadkeep._transcripts.conversation import Turn, stored_turns
from threadkeep._transcripts.parser import Conversation, fingerprint

_REMEDY = "Give it another id, in the file or with --session."


@dataclass(frozen=True, slots=True)
class Imported:
    id: str
    user: str | None
    messages: int
    added: int


class Batch:
    """A conversation as the entries that would store it."""

    def __init__(self, conversation: Conversation) -> None:
        require_id(conversation.id, "A session's id")
        if conversation.user is not None:
            require_id(conversation.user, "A user's id")
        self.conversation = conversation
        self.prints = [fingerprint(turn) for turn in conversation.turns]
        self._drafts = [_draft(turn) for turn in conversation.turns]
        self._tools = _tool_drafts(conversation)
        if sum(len(draft.body.data) for draft in self._drafts + self._tools) > MAX_BATCH_BYTES:
            raise conversation.node.error(
                f"is over {MAX_BATCH_BYTES >> 20} MB. Import its first part, then the whole."
            )

    def missing(self, reader: Reader) -> tuple[list[Draft], int]:
        """The entries that the session lacks, and how many of them are messages."""
        # Compared first with what was appended, so that a withdrawn message does not come back.
        held = [
            fingerprint(Turn(Record.from_body(reader.body(entry))))
            for entry in reader.entries()
            if entry.kind is Kind.MESSAGE
        ]
        if self.first_difference(held) is not None:
            held = [fingerprint(turn) for turn in stored_turns(reader)]
            self.require_agreement(held, f"what {reader.name} already holds")
        new = self._drafts[len(held) :]
        return new + (self._tools if new and not reader.latest(EntryIndex.INPUTS) else []), len(new)

    def first_difference(self, others: Sequence[bytes]) -> int | None:
        pairs = enumerate(zip(self.prints, others, strict=False))
        return next((index for index, (ours, theirs) in pairs if ours != theirs), None)

    def require_agreement(self, others: Sequence[bytes], whose: str) -> None:
        if (index := self.first_difference(others)) is not None:
            node = self.conversation.turns[index].node or self.conversation.node
            raise ConflictError(
                f"{node.where()}: message {index + 1} differs from {whose}. {_REMEDY}"
            )


def prepare(conversations: Sequence[Conversation]) -> list[Batch]:
    """One batch for each id. Of several versions of a conversation, the longest stands."""
    batches: dict[str, Batch] = {}
    for conversation in conversations:
        batch = Batch(conversation)
        earlier = batches.setdefault(conversation.id, batch)
        name = session_name(conversation.id)
        for what in ("user", "app", "private"):
            if getattr(earlier.conversation, what) != getattr(conversation, what):
                second = "value of private" if what == "private" else what
                raise conversation.node.error(f"gives {name} a second {second}. {_REMEDY}")
        batch.require_agreement(earlier.prints, f"the earlier conversation for {name}")
        if len(batch.prints) > len(earlier.prints):
            batches[conversation.id] = batch
    return list(batches.values())


def check_against(store: Store, batch: Batch) -> None:
    """Raises what `write` would raise, and writes nothing."""
    conversation = batch.conversation
    try:
        session = _open(store, conversation, create=False)
    except NotFoundError:
        return
    except (OwnershipError, ConflictError) as error:
        raise type(error)(f"{conversation.node.where()}: {error}") from None
    session._log.read(batch.missing)


def write(store: Store, batch: Batch) -> Imported:
    """The messages go in one commit. Two imports at the same moment add them once."""
    session = _open(store, batch.conversation, create=True)
    added = session._log.decide(batch.missing, store._resources.effects(session._log))
    if batch.conversation.has_unfinished_calls:
        tool_runs.update(session._log, _hold_unanswered_calls)
    return Imported(session.id, session.user, len(batch.prints), added)


def _hold_unanswered_calls(ledger: tool_runs.Ledger) -> None:
    """Gives each an unknown outcome, so that no resume runs it before a person has decided."""
    reader = ledger.reader
    for turn in stored_turns(reader):
        if calls := turn.record.message.calls:
            answered, moved_on = tool_runs.answered_calls(reader, turn.seq, calls)
            for position, call in enumerate(calls):
                run = tool_runs.new_run(reader, turn.seq, position, call, "started")
                if not (moved_on or position in answered or tool_runs.last_record(reader, run)):
                    ledger.start(run, None)


def _open(store: Store, conversation: Conversation, *, create: bool) -> Session:
    """A conversation that names no user or app may continue a session that has one."""
    return store.session(
        conversation.id,
        user=or_any(conversation.user),
        app=or_any(conversation.app),
        private=conversation.private or None,
        create=create,
    )


def _draft(turn: Turn) -> Draft:
    at = clock.read_time(turn.at, "time") if turn.at else None
    return Draft(Kind.MESSAGE, pack_plain(turn.record.body()), at=at)


def _tool_drafts(conversation: Conversation) -> list[Draft]:
    """A request's tools are logged as `context()` logs them, for the next request to repeat."""
    if not conversation.tools:
        return []
    try:
        profile = to_profile(conversation.model)
        inputs = gather(conversation.format, None, conversation.tools, profile, Policy())
    except InputError as error:
        raise InputError(f"{conversation.node.where()}: {error}") from None
    return [draft_inputs(inputs, InputsChange(None, 0, 1.0, first=True))]
