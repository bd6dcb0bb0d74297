"""One user's memory, or a shared scope's."""

import builtins
from collections.abc import Collection, Iterable
from itertools import islice
from typing import Literal

from threadkeep._api.resources import Resources
from threadkeep._context.estimate import text_tokens
from threadkeep._errors import InputError, NotFoundError
from threadkeep._log import catalog, clock
from threadkeep._log.log import Log
from threadkeep._memory import changes, forgetting, recall
from threadkeep._memory.book import MOST_CHARS, Scope, memory_id
from threadkeep._memory.records import (
    KINDS,
    USER,
    Evidence,
    MemoryKind,
    Record,
    new_record,
    require_kind,
)
from threadkeep._memory.views import Hit, MemoryItem, describe
from threadkeep._plain import require_count, require_text
from threadkeep._search.query import Query

_LABEL_CHARS = 200


class Memory:
    """Get one from `Store.memory`. Every change is atomic, and durable when it returns."""

    def __init__(self, scope: Scope, resources: Resources) -> None:
        self._scope = scope
        self._resources = resources

    def __repr__(self) -> str:
        return f"<Memory of {'the shared scope ' * self._scope.shared}{self._scope.name!r:.80}>"

    def remember(
        self,
        text: str,
        *,
        kind: MemoryKind = "fact",
        topic: str | None = None,
        about: str = USER,
        at: clock.Time | None = None,
        ttl: clock.Duration | None = None,
    ) -> MemoryItem:
        """Store a statement as the caller's word, once the filter has masked it.

        It holds from `at`, by default now. Statements with the same `topic` and `about` replace
        one another in order of time. The same text again adds no second memory.
        """
        time, offset = (clock.now(), 0) if at is None else clock.read_time(at, "at")
        new = new_record(
            require_kind(kind),
            self._clean(text, "A memory's text"),
            Evidence("caller", time, offset),
            topic="" if topic is None else self._clean(topic, "topic", _LABEL_CHARS),
            about=self._clean(about, "about", _LABEL_CHARS),
            expires=None if ttl is None else clock.now() + read_ttl(ttl),
            succeeded=True if kind == "episode" else None,
        )
        return describe(self._scope, self._scope.change(lambda edit: changes.state(edit, new)))

    def recall(
        self,
        query: str,
        *,
        limit: int | None = None,
        budget: int | None = None,
        as_of: clock.Time | None = None,
        kinds: Collection[MemoryKind | Literal["message"]] | None = None,
        sessions: Collection[str] | None = None,
        since: clock.Time | None = None,
        until: clock.Time | None = None,
        shared: Iterable[str] = (),
    ) -> builtins.list[Hit]:
        """Past messages and memories that bear on `query`, the best first. It calls no model.

        It gives `limit` hits, or as many as fit in `budget` tokens, or else ten. `as_of` searches
        what held then. `sessions` narrows it to those sessions' messages. `shared` names shared
        scopes to search as well.
        """
        asked = Query(
            query,
            limit=10 if limit is None and budget is None else limit,
            budget=budget,
            kinds=_kinds(kinds, recall.RECALLED),
            sessions=sessions,
            since=_time(since, "since"),
            until=_time(until, "until"),
            as_of=_time(as_of, "as_of"),
        )
        cost = None if budget is None else lambda found: text_tokens(found.text)
        return [
            found.public() for found in recall.find(self._scope.beside(shared), asked, cost=cost)
        ]

    def list(
        self,
        *,
        kinds: Collection[MemoryKind] | None = None,
        as_of: clock.Time | None = None,
        all: bool = False,
        limit: int | None = None,
        after: str | None = None,
    ) -> builtins.list[MemoryItem]:
        """The current memories, or those that held `as_of` a time, the first stored first.

        `all` adds the retired, proposed and rejected. `after` is the last id of the page before.
        """
        wanted, time = _kinds(kinds, KINDS), _time(as_of, "as_of")
        if after is not None and not require_text(after, "after", limit=64).isascii():
            raise InputError(f"after is {after!r}. Give the id of the last memory that you have.")
        records = (
            record
            for record in self._scope.read().all(after or "")
            if record.kind in wanted
            and (all or record.state == "current" if time is None else record.holds_at(time))
        )
        most = None if limit is None else require_count(limit, "limit")
        return self._describe(islice(records, most))

    def get(self, id: str) -> MemoryItem:
        """One memory with its sources and history. Raises NotFoundError if it is not this scope's."""
        return self._describe([self._scope.read().get(id)])[0]

    def correct(self, id: str, text: str) -> MemoryItem:
        """Reword a memory, which becomes the caller's word. Its history keeps the old text."""
        text = self._clean(text, "A memory's text")
        return describe(self._scope, self._scope.change(lambda e: changes.correct(e, id, text)))

    def retire(self, id: str) -> MemoryItem:
        """Mark a memory as no longer true. It is still found with `as_of`."""
        return describe(self._scope, self._scope.change(lambda edit: changes.retire(edit, id)))

    def restore(self, id: str) -> MemoryItem:
        """Undo a retirement. A memory that replaced it stays, until it is retired in its turn."""
        return describe(self._scope, self._scope.change(lambda edit: changes.restore(edit, id)))

    def forget(self, what: str | MemoryItem | Hit) -> None:
        """Remove a memory with its history, or stop recalling a message. It cannot be undone.

        The messages that it came from, or that repeat it, are never recalled or learned from
        again. They stay in their sessions' logs.
        """
        if not isinstance(what, str | MemoryItem | Hit):
            raise InputError(f"forget() takes a memory's id or a hit, not {type(what).__name__}.")
        if isinstance(what, Hit) and what.session is not None and what.seq and what.id is None:
            forgetting.forget_messages(self._scope, self._log(what.session), [what.seq])
        else:
            forgetting.forget(self._scope, what if isinstance(what, str) else what.id or "")

    def forget_session(self, session: str) -> None:
        """Forget what was learned from a session, and stop recalling its messages so far."""
        log = self._log(session)
        forgetting.forget_messages(self._scope, log, forgetting.message_numbers(log))

    def _log(self, session: str) -> Log:
        log = catalog.find(self._resources.db, catalog.require_id(session, "A session's id"))
        if log is None or self._scope.shared or log.meta.user != self._scope.name:
            raise NotFoundError(
                f"{self._scope.name!r:.80} has no session {session!r:.80}. A user's memory "
                "reads that user's sessions, and a shared scope reads none."
            )
        return log

    def _clean(self, text: str, place: str, limit: int = MOST_CHARS) -> str:
        return self._scope.services.clean(require_text(text, place, limit=limit))

    def _describe(self, records: Iterable[Record]) -> builtins.list[MemoryItem]:
        search, waiting = self._resources.search, set[str]()
        if search.handlers:
            waiting = set(map(memory_id, search.status(self._scope.owner).pending_documents))
        return [describe(self._scope, record, record.id in waiting) for record in records]


def read_ttl(ttl: clock.Duration) -> int:
    if not (lifetime := clock.read_duration(ttl, "ttl")):
        raise InputError("ttl must be above zero. Leave it out for a memory that never expires.")
    return lifetime


def _time(value: clock.Time | None, place: str) -> int | None:
    return None if value is None else clock.read_time(value, place)[0]


def _kinds(kinds: Collection[str] | None, choices: tuple[str, ...]) -> tuple[str, ...]:
    if isinstance(kinds, str) or not isinstance(kinds, Iterable | None):
        raise InputError(f"kinds takes a list, such as [{kinds!r:.40}].")
    return choices if kinds is None else tuple(require_kind(kind, choices) for kind in kinds)
