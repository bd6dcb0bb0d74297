"""A session: one conversation's log, and the requests built from it."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, replace
from itertools import islice
from types import EllipsisType
from typing import TYPE_CHECKING, Any

from threadkeep._api.page import Page
from threadkeep._api.resources import Resources
from threadkeep._api.sessions.approvals import Approvals
from threadkeep._api.sessions.folds import Folds
from threadkeep._api.sessions.handover import Handovers
from threadkeep._api.sessions.history import Entry, read_entries, read_history, read_messages
from threadkeep._api.sessions.info import SessionDetails, describe
from threadkeep._api.sessions.lease import Lease
from threadkeep._api.sessions.lost_calls import note_lost_calls
from threadkeep._api.sessions.originals import read_original, select
from threadkeep._api.sessions.rewind import rewind
from threadkeep._api.sessions.spending import ModelCall, Spending, read_spending, read_turns
from threadkeep._api.sessions.state import State
from threadkeep._context.explain import Context
from threadkeep._context.inputs import RequestSpec, gather
from threadkeep._context.past import head_behind
from threadkeep._context.policy import Policy
from threadkeep._errors import InputError
from threadkeep._log import catalog, delegations, descriptions, edits, leases, pins
from threadkeep._log.calls.answers import require_request_id
from threadkeep._log.entries import Draft, Kind
from threadkeep._log.pins import Note, Speaker
from threadkeep._log.reader import Reader
from threadkeep._log.tools.ledger import Ledger
from threadkeep._log.writer import Log
from threadkeep._messages.convert import Messages
from threadkeep._messages.record import Record, to_record, to_records
from threadkeep._models.profile import ModelProfile, Prices, to_profile
from threadkeep._plain import require_count, require_text
from threadkeep._providers.registry import FormatName, format_named
from threadkeep._storage import clock, keys
from threadkeep._storage.codec import Packed, pack_plain

if TYPE_CHECKING:
    from threadkeep._transcripts.exporter import ExportedSession

_DEFAULT_POLICY = Policy()


class Session(Approvals, Folds, Handovers):
    """Get one from `Store.session`. Threads and processes may use one session at once.

    Every write is atomic, and durable when it returns.
    """

    def __init__(self, log: Log, resources: Resources) -> None:
        self._log = log
        self._resources = resources
        self._builder = resources.builder(log)
        self._state = State(log)

    def __repr__(self) -> str:
        return f"<{self._log.name}>"

    @property
    def id(self) -> str:
        return self._log.meta.id

    @property
    def user(self) -> str | None:
        return self._log.meta.user

    @property
    def app(self) -> str | None:
        return self._log.meta.app

    @property
    def private(self) -> bool:
        return self._log.meta.private

    @property
    def head(self) -> int:
        """The number of the last entry, or 0."""
        return self._log.head().seq

    @property
    def state(self) -> State:
        return self._state

    def info(self) -> SessionDetails:
        """Describe the session as it is now. Raises NotFoundError once it is deleted."""
        return self._log.read(
            lambda reader: SessionDetails(
                **asdict(describe(self._log, reader.head)),
                forked_at=reader.meta.base,
                pruned_before=reader.head.watermark,
                isolated=delegations.is_private(reader),
            )
        )

    def describe(
        self,
        *,
        title: str | EllipsisType | None = ...,
        metadata: Mapping[str, Any] | EllipsisType | None = ...,
        archived: bool | None = None,
    ) -> None:
        """Set what a listing shows of the session. What is left out stays, and None removes.

        `metadata` replaces the earlier one whole. No model is sent any of this, and the session
        keeps its place in a listing.
        """
        descriptions.write(self._log, title, metadata, archived)

    def forks(self) -> list[str]:
        """List the ids of the sessions that were forked from this one and are not deleted."""
        db = self._log.db
        forks = catalog.load(db, [key for key, _ in db.scan(self._log.key, keys.FORK)])
        return [fork.meta.id for fork, head in forks if not head.deleted]

    def append(
        self,
        message: object,
        *,
        at: clock.Time | None = None,
        expect: int | None = None,
        key: str | None = None,
        format: FormatName | None = None,
        incomplete: bool = False,
        answers: str | None = None,
    ) -> int:
        """Add a message, an SDK response, or a list of them. Returns the last entry's number.

        `expect` is the head that the caller saw: if another writer has moved it, this raises
        ConflictError. Entries that context() wrote do not count. A repeat with the same `key`
        writes nothing and returns the same number, or raises ConflictError if its content differs.
        A key belongs to one session, and a fork does not inherit it.

        `at` is the message's time: a datetime, ISO 8601 text or Unix seconds. No zone means UTC.
        `incomplete` marks a reply whose stream broke off. The format is detected unless given.

        A list of a stream's events is stored as the one reply that they add up to. If they stop
        before its end, this raises InputError unless `incomplete` is true.

        A reply records the request that it answers: the last that this process built, or the one
        whose `context.id` is given as `answers`.
        """
        records = to_records(message, format_named(format) if format else None, incomplete)
        when = None if at is None else clock.read_time(at, "at")
        asked = None if answers is None else require_request_id(answers)
        if asked and not (records and records[0].is_reply):
            raise InputError("answers= goes with an assistant's reply, and this is not one.")
        return self._resources.append(
            self._log,
            [
                Draft(
                    Kind.MESSAGE,
                    pack_plain(one.body()),
                    at=when,
                    is_reply=one.is_reply,
                    answers=asked,
                )
                for one in records
            ],
            expect=None if expect is None else require_count(expect, "expect"),
            key=None if key is None else catalog.require_id(key, "key"),
        )

    def messages(self, format: FormatName | None = None, *, at: int | None = None) -> Messages:
        """The whole history, with edits applied: as stored, or converted to `format`."""
        target = None if format is None else format_named(format)
        return self._log.read(lambda reader: read_messages(reader, target), at)

    def history(
        self, *, at: int | None = None, limit: int | None = None, cursor: str | None = None
    ) -> Page[Entry]:
        """The messages with edits applied, each under the number and time of its first version.

        With `limit` it gives the last so many, oldest first, and its `cursor` gives those before.
        """
        if limit is not None:
            require_count(limit, "limit", least=1)
        return self._log.read(lambda reader: read_history(reader, limit, cursor), at)

    def export(
        self, format: FormatName | None = None, *, at: int | None = None
    ) -> "ExportedSession":
        """The conversation as `threadkeep export` prints it: as stored, or in `format`."""
        from threadkeep._transcripts.exporter import export

        return export(self._log, None if format is None else format_named(format), at)

    def entries(
        self, start: int = 1, *, limit: int | None = None, kinds: Collection[str] | None = None
    ) -> list[Entry]:
        """The log itself from entry `start` on, with times, usage and stop reasons.

        `kinds` narrows it, as in ["pin", "note"]. Pins, notes and edits are found by an index.
        """
        require_count(start, "start")
        if limit is not None:
            require_count(limit, "limit")
        return self._log.read(
            lambda reader: list(islice(read_entries(reader, start, kinds), limit))
        )

    def context(
        self,
        format: FormatName | None = None,
        *,
        system: str | Sequence[Mapping[str, Any]] | None = None,
        tools: Sequence[Mapping[str, Any]] | Mapping[str, Any] | None = None,
        model: str | ModelProfile | None = None,
        policy: Policy | None = None,
        at: int | None = None,
        preview: bool = False,
    ) -> Context:
        """Build the next request: valid for the provider, within budget, or else BudgetError.

        What it decides is logged, so asking again gives the same request and writes nothing.
        `preview` never writes, and neither does `at`, which builds as of an earlier entry.
        With no format, the last request's format, system prompt, tools and policy are used.

        `system` replaces a leading system message in the log; without it, that one is sent.
        Function tools in another provider's format are converted. `model` picks the window, prices
        and rules, and is not put in the request. A ModelProfile overrides any of them.
        """
        order = None
        if format is not None:
            profile, policy = to_profile(model), _DEFAULT_POLICY if policy is None else policy
            inputs = gather(format_named(format), system, tools, profile, policy)
            order = RequestSpec(inputs, policy, profile)
        elif any(given is not None for given in (system, tools, model, policy)):
            raise InputError("Name the format too, as in context('anthropic', system=…).")
        if preview or at is not None:
            return self._builder.preview(self._log, order, at)
        return self._builder.build(self._log, order)

    def head_behind(self, reply: int) -> int:
        """The `at` that rebuilds the request of the reply which begins at this entry.

        It is the head that the reply recorded, or else the entry before it.
        """
        require_count(reply, "reply", least=1)
        return self._log.read(lambda reader: head_behind(reader, reply), reply)

    def usage(self, *, prices: Mapping[str, Prices] | None = None) -> Spending:
        """Tokens and cost of every model call, summaries included. `prices` is by model name."""
        return read_spending(self._log, prices)

    def turns(self, *, prices: Mapping[str, Prices] | None = None) -> list[ModelCall]:
        """The call behind each reply, in order, for drawing a session turn by turn.

        Unlike usage(), it has the replies that a fork inherited and those that were stored without
        usage, whose cost is None, and no summary or other side call.
        """
        return read_turns(self._log, prices)

    def read(
        self,
        handle: str,
        *,
        offset: int = 0,
        limit: int | None = None,
        search: str | None = None,
        lines: tuple[int, int] | None = None,
    ) -> str:
        """The original of a tool result or input that a request shortened, or a part of it.

        `lines` are the first and the last to read, counted from 1. `search` gives the numbered
        lines that hold a text, in any case. `offset` and `limit` take a page of what is left.
        After a handover, a handle or a citation such as "fix-1#12" reads from the predecessor.
        """
        start = require_count(offset, "offset")
        end = None if limit is None else start + require_count(limit, "limit")
        return select(read_original(self._log, handle), search, lines)[start:end]

    def pin(self, text: str) -> int:
        """Keep a text verbatim in every later request. Pinning it again changes nothing."""
        return pins.post(self._log, "pin", text, pinned=True)

    def note(
        self,
        kind: str,
        text: str,
        *,
        by: Speaker = "caller",
        reason: str | None = None,
        sources: Sequence[int | str] = (),
        irreversible: bool = False,
    ) -> int:
        """Keep a decision, a step done or the like in view. A repeat changes nothing.

        `by` is whose word it is, and `sources` are entries, paths, URLs or handles behind it.

        `kind` is any word. A handover gives their own places to "goal", "constraint", "decision",
        "rejected", "next action", "step", "hypothesis", "question" and "verbatim". An
        `irreversible` decision outlasts a rewind, and packets quote the entries that it cites.
        """
        return pins.post(
            self._log, kind, text, by=by, reason=reason, sources=sources, irreversible=irreversible
        )

    def pins(self, *, at: int | None = None) -> list[Note]:
        return [
            posted.note for posted in self._log.read(pins.read_pins_and_notes, at) if posted.pinned
        ]

    def notes(self, *, at: int | None = None) -> list[Note]:
        return [
            posted.note
            for posted in self._log.read(pins.read_pins_and_notes, at)
            if not posted.pinned
        ]

    def replace(self, seq: int, new: object, *, expect: int | None = None) -> int:
        """Put a new message, or a pin's or note's new text, in the place of entry `seq`.

        The old one stays in the log. Returns the number of the entry that records the change.
        """
        if new is None:
            raise InputError("replace() needs the new content. To remove an entry, use withdraw().")
        return self._edit(seq, new, expect)

    def withdraw(self, seq: int, *, expect: int | None = None) -> int:
        """Take a message, pin or note out of the history and later requests. The log keeps it."""
        return self._edit(seq, None, expect)

    def rewind(self, seq: int, *, expect: int | None = None) -> int:
        """Withdraw the message at `seq` and all later ones, in one commit. Returns the new head.

        The summaries, notes, open calls and memories that came of them go too, and so do pins that
        cite or quote them. State, permissions, costs, irreversible notes and other pins stay.
        The model is told of tools that had run.
        """
        from threadkeep._memory.store import rewinds

        def work(ledger: Ledger) -> int:
            if expect is not None:
                self._log.require_head(ledger.reader.head, require_count(expect, "expect"))
            withdrawn, head = rewind(ledger, seq), ledger.next_seq - 1
            ledger.rows += rewinds.begin(self._log, head, withdrawn)
            return head

        head = self._update_runs(work)
        rewinds.finish(self._resources.memory, self._log)
        return head

    def fork(self, id: str, *, at: int | None = None) -> "Session":
        """Start a session with this one's history, state, pins, user and app. Nothing is copied.

        It has all of this session's present restrictions, even if `at` is an earlier entry.
        """
        return Session(catalog.fork(self._log, id, at), self._resources)

    def subagents(self) -> list[str]:
        """The ids of the sessions that this one handed a task to, oldest first."""
        return [child.meta.id for child in delegations.children(self._log)]

    def delegated_by(self) -> str | None:
        """The id of the session that handed this one its task, for as long as that exists."""
        parent = self._log.read(lambda reader: delegations.parent_of(self._log.db, reader))
        return parent.meta.id if parent else None

    def lease(
        self, *, ttl: clock.Duration = 60, wait: clock.Duration = 0, renew: bool = True
    ) -> "Lease[Session]":
        """Become the session's one owner, or raise LeaseError after `wait` seconds.

        The lease runs out `ttl` seconds after its last renewal, which a thread does unless
        `renew` is false. It keeps out other leases, not writers that hold none.
        """
        lifetime = clock.read_duration(ttl, "ttl")
        if not lifetime:
            raise InputError("A lease's ttl must be above zero.")
        log = leases.acquire(self._log, lifetime, clock.read_duration(wait, "wait"))
        owned = Session(log, self._resources)
        owned._builder = self._builder  # which knows the caller's counter
        return Lease(owned, log, lifetime, renew)

    def _edit(self, seq: int, new: object, expect: int | None) -> int:
        def edit(reader: Reader) -> tuple[list[Draft], int]:
            if expect is not None:
                self._log.require_head(reader.head, require_count(expect, "expect"))
            found = edits.find_standing(reader, seq)
            body = None if new is None else _replacement(reader, found, new)
            return [edits.draft_edit(found.original, body)], reader.upto + 1

        entry = self._log.decide(edit)
        self._resources.edited(self._log, seq)
        note_lost_calls(self, quote_arguments=False)
        return entry


def _replacement(reader: Reader, found: edits.Standing, new: object) -> Packed:
    if found.original.kind is not Kind.MESSAGE:
        return pins.reword(reader, found, require_text(new, "The new text"))
    old = Record.from_body(found.body(reader))
    record = replace(to_record(new, "message"), by_framework=old.by_framework)
    if record.message.role != (role := old.message.role):
        raise InputError(
            f"Entry {found.original.seq} is on the {role}'s side, and its replacement must be too. "
            "Withdraw it and append a new message instead."
        )
    return pack_plain(record.body())
