"""Adds transcripts to a store: only what is new, and only once everything has been checked."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from threadkeep._context.inputs import InputsChange, draft_inputs, gather
from threadkeep._context.policy import Policy
from threadkeep._errors import ConflictError, InputError, NotFoundError, OwnershipError
from threadkeep._log.catalog import open_log, require_id
from threadkeep._log.entries import Draft, EntryIndex, Kind
from threadkeep._log.reader import Reader, session_name
from threadkeep._log.tools import ledger as tool_runs
from threadkeep._log.writer import Effects, Log
from threadkeep._messages.record import Record
from threadkeep._models.profile import to_profile
from threadkeep._plain import MAX_BATCH_BYTES
from threadkeep._providers.registry import FormatName, format_named
from threadkeep._storage import clock
from threadkeep._storage.codec import pack_plain
from threadkeep._storage.database import Database
from threadkeep._transcripts.conversation import (
    Conversation,
    TimedMessage,
    fingerprint,
    stored_turns,
)
from threadkeep._transcripts.parser import read_conversations

_REMEDY = "Give it another id, in the file or with --session."


@dataclass(frozen=True, slots=True)
class Imported:
    """What an import did for one session: `added` of the transcript's `messages` were new."""

    id: str
    user: str | None
    messages: int
    added: int


class Transcript:
    """One checked conversation, ready for `Store.import_transcripts`.

    Get it from `threadkeep.read_transcripts`. `is_group` says that its messages name several users.
    """

    def __init__(self, conversation: Conversation) -> None:
        require_id(conversation.id, "A session's id")
        if conversation.user is not None:
            require_id(conversation.user, "A user's id")
        self.id: str = conversation.id
        self.user: str | None = conversation.user
        self.is_group: bool = conversation.is_group
        self._conversation = conversation
        self._prints = [fingerprint(turn) for turn in conversation.turns]
        self._drafts = [_draft(turn) for turn in conversation.turns]
        self._tools = _tool_drafts(conversation)
        if sum(len(draft.body.data) for draft in self._drafts + self._tools) > MAX_BATCH_BYTES:
            raise conversation.node.error(
                f"is over {MAX_BATCH_BYTES >> 20} MB. Import its first part, then the whole."
            )

    def _missing(self, reader: Reader) -> tuple[list[Draft], int]:
        """Draft the entries that the session lacks, and count the messages among them."""
        # Compared first with what was appended, so that a withdrawn message does not come back.
        held = [
            fingerprint(TimedMessage(Record.from_body(reader.body(entry))))
            for entry in reader.entries()
            if entry.kind is Kind.MESSAGE
        ]
        if self._first_difference(held) is not None:
            held = [fingerprint(turn) for turn in stored_turns(reader)]
            self._require_agreement(held, f"what {reader.name} already holds")
        new = self._drafts[len(held) :]
        return new + (self._tools if new and not reader.latest(EntryIndex.INPUTS) else []), len(new)

    def _first_difference(self, others: Sequence[bytes]) -> int | None:
        pairs = enumerate(zip(self._prints, others, strict=False))
        return next((index for index, (ours, theirs) in pairs if ours != theirs), None)

    def _require_agreement(self, others: Sequence[bytes], whose: str) -> None:
        if (index := self._first_difference(others)) is not None:
            node = self._conversation.turns[index].node or self._conversation.node
            raise ConflictError(
                f"{node.where()}: message {index + 1} differs from {whose}. {_REMEDY}"
            )


def read_transcripts(
    *paths: str | os.PathLike[str],
    format: FormatName | None = None,
    session: str | None = None,
    user: str | None = None,
    app: str | None = None,
    private: bool = False,
) -> list[Transcript]:
    """Read and check JSON or JSONL files of messages. The path "-" is standard input.

    The format is detected unless given. `session`, `user`, `app` and `private` override the files.
    InputError names the file, the line and the cause.
    """
    named = None if format is None else format_named(format)
    conversations = [one for path in paths for one in read_conversations(os.fspath(path), named)]
    if session is not None and len({conversation.id for conversation in conversations}) > 1:
        raise InputError(
            f"--session names one conversation, and there are {len(conversations):,}. "
            "Leave it out, or import them one by one."
        )
    for conversation in conversations:
        conversation.id = conversation.id if session is None else session
        conversation.user = conversation.user if user is None else user
        conversation.app = conversation.app if app is None else app
        conversation.private |= private
    return _one_for_each_id(conversations)


def import_transcripts(
    db: Database,
    transcripts: Sequence[Transcript],
    effects: Callable[[Log], Effects | None],
    progress: Callable[[], object] | None,
) -> list[Imported]:
    """Check every transcript against the store, then add each one's messages in one commit."""
    if not isinstance(transcripts, Sequence) or any(type(t) is not Transcript for t in transcripts):
        raise InputError("Give the list that threadkeep.read_transcripts() returned.")
    for transcript in transcripts:
        try:
            log = _open(db, transcript._conversation, create=False)
        except NotFoundError:
            continue
        except (OwnershipError, ConflictError) as error:
            raise type(error)(f"{transcript._conversation.node.where()}: {error}") from None
        log.read(transcript._missing)
    results = []
    for transcript in transcripts:
        log = _open(db, transcript._conversation, create=True)
        added = log.decide(transcript._missing, effects(log))
        if transcript._conversation.has_unfinished_calls:
            tool_runs.update(log, _hold_unanswered_calls)
        results.append(Imported(log.meta.id, log.meta.user, len(transcript._prints), added))
        if progress:
            progress()
    return results


def _open(db: Database, conversation: Conversation, *, create: bool) -> Log:
    """Open a conversation's log. One that names no user or app may continue any session."""
    user, app = (... if name is None else name for name in (conversation.user, conversation.app))
    private = conversation.private or None
    return open_log(db, conversation.id, user, app=app, private=private, create=create)


def _one_for_each_id(conversations: Sequence[Conversation]) -> list[Transcript]:
    """Keep the longest version of each conversation, provided that the others agree with it."""
    transcripts: dict[str, Transcript] = {}
    for conversation in conversations:
        transcript = Transcript(conversation)
        earlier = transcripts.setdefault(conversation.id, transcript)
        name = session_name(conversation.id)
        for what in ("user", "app", "private"):
            if getattr(earlier._conversation, what) != getattr(conversation, what):
                second = "value of private" if what == "private" else what
                raise conversation.node.error(f"gives {name} a second {second}. {_REMEDY}")
        transcript._require_agreement(earlier._prints, f"the earlier conversation for {name}")
        if len(transcript._prints) > len(earlier._prints):
            transcripts[conversation.id] = transcript
    return list(transcripts.values())


def _hold_unanswered_calls(ledger: tool_runs.Ledger) -> None:
    """Give each unanswered call an unknown outcome, so that it waits for a person."""
    reader = ledger.reader
    for turn in stored_turns(reader):
        if calls := turn.record.message.calls:
            answered, moved_on = tool_runs.answered_calls(reader, turn.seq, calls)
            for position, call in enumerate(calls):
                run = tool_runs.new_run(reader, turn.seq, position, call, "started")
                if not (moved_on or position in answered or tool_runs.last_record(reader, run)):
                    ledger.start(run, None)


def _draft(turn: TimedMessage) -> Draft:
    at = clock.read_time(turn.at, "time") if turn.at else None
    return Draft(Kind.MESSAGE, pack_plain(turn.record.body()), at=at)


def _tool_drafts(conversation: Conversation) -> list[Draft]:
    """Log a request's tools as `context()` does, for the next request to repeat."""
    if not conversation.tools:
        return []
    try:
        profile = to_profile(conversation.model)
        inputs = gather(conversation.format, None, conversation.tools, profile, Policy())
    except InputError as error:
        raise InputError(f"{conversation.node.where()}: {error}") from None
    return [draft_inputs(inputs, InputsChange(None, 0, 1.0, first=True))]
