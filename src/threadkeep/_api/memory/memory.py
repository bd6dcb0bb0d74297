"""One user's memory, or a shared scope's."""

import builtins
import sys
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any, Literal

from threadkeep._api.page import Page
from threadkeep._api.resources import Resources
from threadkeep._context.tokens.estimate import text_tokens
from threadkeep._errors import InputError, NotFoundError
from threadkeep._log import catalog
from threadkeep._log.writer import Log
from threadkeep._memory.extraction.learner import Learner
from threadkeep._memory.extraction.settings import Learning, expiry, to_learning
from threadkeep._memory.recall import lookup, outdated, trial
from threadkeep._memory.recall.viewer import Viewer
from threadkeep._memory.store import changes, files, forgetting, procedures
from threadkeep._memory.store import export as exporting
from threadkeep._memory.store.records import (
    KINDS,
    USER,
    Evidence,
    MemoryKind,
    MemoryRecord,
    new_record,
    require_kind,
    require_kinds,
)
from threadkeep._memory.store.repository import MOST_CHARS, Scope, memory_id
from threadkeep._memory.store.views import (
    Forgotten,
    Hit,
    Instructions,
    Learned,
    MemoryItem,
    Proposal,
    describe,
)
from threadkeep._memory.tools import Toolbox
from threadkeep._models.model import Model, to_model
from threadkeep._models.profile import ModelProfile, to_profile
from threadkeep._models.runtime import Runtime, SyncRuntime, run_sync
from threadkeep._namespaces.namespaces import find_namespace
from threadkeep._plain import require_count, require_flag, require_text
from threadkeep._providers.anthropic import memory_tool
from threadkeep._search.query import Query
from threadkeep._storage import clock

Author = Literal["caller", "user"]

_LABEL_CHARS = 200


class Memory:
    """A user's memory, or a shared scope's. Get one from `Store.memory`.

    Each change to one memory is atomic, durable when it returns, and safe to retry. Forgetting
    takes several commits: if it is interrupted, call it again. An id that the scope lacks raises
    NotFoundError.
    """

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
        by: Author = "caller",
    ) -> MemoryItem:
        """Store a statement, whole, as the application's word or as the user's own.

        It holds from `at`, by default now. Statements with the same `topic` and `about` replace
        one another in order of time. The same text again adds no second memory, so it is safe to
        retry. Raises InputError if it holds a secret, or the profile or the procedures are full.
        """
        time, offset = (clock.now(), 0) if at is None else clock.read_time(at, "at")
        new = new_record(
            require_kind(kind),
            self._clean(text, "A memory's text"),
            Evidence(self._author(by), time, offset),
            topic="" if topic is None else self._clean(topic, "topic", _LABEL_CHARS),
            about=self._clean(about, "about", _LABEL_CHARS),
            expires=expiry(ttl),
            succeeded=True if kind == "episode" else None,
        )
        scope, namespace = self._scope, self._scope.open()
        forgetting.remove_expired(scope.services, namespace)
        return describe(scope, scope.change(lambda edit: changes.state(edit, new), namespace))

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
        scopes: Iterable[str] = (),
        tool_output: bool = False,
    ) -> builtins.list[Hit]:
        """Past messages and memories that bear on `query`, the best first. It calls no model.

        It gives `limit` hits, or as many as fit in `budget` tokens, or else ten. `as_of` searches
        what held then. `sessions` narrows it to those sessions' messages. `scopes` names shared
        scopes to search as well. `tool_output` adds tool calls and output, and the memories
        drawn from them. Private and subagents' sessions are never searched. It writes what the
        search index lacks. A message that has been overtaken is `outdated`, and ends in a note.
        """
        asked = Query(
            query,
            limit=10 if limit is None and budget is None else limit,
            budget=budget,
            kinds=_kinds(kinds, lookup.RECALLED),
            sessions=sessions,
            since=_time(since, "since"),
            until=_time(until, "until"),
            as_of=_time(as_of, "as_of"),
        )
        cost = None if budget is None else lambda found: text_tokens(found.text)
        viewer = Viewer.outside(require_flag(tool_output, "tool_output"))
        found = lookup.find(self._scope.beside(scopes), asked, viewer, cost=cost)
        return [one.public() for one in found]

    def preview(
        self, message: str, *, model: str | ModelProfile | None = None, scopes: Iterable[str] = ()
    ) -> builtins.list[Hit]:
        """What a new session that opens with `message` would recall, under the default policy.

        Unlike recall(), it has the procedures, the profile and the standing facts, and only the
        hits that are good enough to send. Each `text` is as the model reads it. `model` sets the
        room, which grows with its window. It writes nothing.
        """
        asked = require_text(message, "message")
        return trial.first_recall(self._scope.beside(scopes), asked, to_profile(model))

    def list(
        self,
        *,
        kinds: Collection[MemoryKind] | None = None,
        as_of: clock.Time | None = None,
        all: bool = False,
        limit: int | None = None,
        cursor: str | None = None,
    ) -> Page[MemoryItem]:
        """The current memories, or those that held `as_of` a time, the first stored first.

        `all` adds the retired, proposed and denied. With `limit`, the result's `cursor` gives the
        next page.
        """
        wanted, time = _kinds(kinds, KINDS), _time(as_of, "as_of")
        if cursor is not None and not require_text(cursor, "cursor", limit=64).isascii():
            raise InputError(f"cursor is {cursor!r}. Give the cursor of the page before.")
        records = (
            record
            for record in self._scope.read().all(cursor or "")
            if record.kind in wanted
            and (all or record.state == "current" if time is None else record.holds_at(time))
        )
        most = None if limit is None else min(require_count(limit, "limit", least=1), sys.maxsize)
        page = [*islice(records, most)]
        return Page(self._describe(page), page[-1].id if next(records, None) else None)

    def get(self, id: str | MemoryItem) -> MemoryItem:
        """One memory with its sources and history. NotFoundError if this scope lacks it."""
        return self._describe([self._scope.read().get(_id_of(id))])[0]

    def correct(self, id: str | MemoryItem, text: str, *, by: Author = "caller") -> MemoryItem:
        """Reword a memory, which becomes the word of `by`. Its history keeps the old text."""
        text, trust = self._clean(text, "A memory's text"), self._author(by)
        corrected = self._scope.change(lambda edit: changes.correct(edit, _id_of(id), text, trust))
        return describe(self._scope, corrected)

    def retire(self, id: str | MemoryItem) -> MemoryItem:
        """Mark a memory as no longer true. It is still found with `as_of`."""
        retired = self._scope.change(lambda edit: changes.retire(edit, _id_of(id)))
        return describe(self._scope, retired)

    def restore(self, id: str | MemoryItem) -> MemoryItem:
        """Undo a retirement. A memory that replaced it stays, until it is retired in its turn."""
        restored = self._scope.change(lambda edit: changes.restore(edit, _id_of(id)))
        return describe(self._scope, restored)

    def forget(self, what: str | MemoryItem | Hit, *, dry_run: bool = False) -> Forgotten:
        """Remove a memory with its history, or stop recalling a message. It cannot be undone.

        The messages that it came from, or that repeat it, are never recalled or learned from
        again. They stay in their sessions' logs. Other memories that tell of it, such as a
        summary, go too. The result is the number of memories, and lists all that went.
        `dry_run` takes a memory, and only tells which memories would go.
        """
        if not isinstance(what, str | MemoryItem | Hit):
            raise InputError(f"forget() takes a memory's id or a hit, not {type(what).__name__}.")
        if require_flag(dry_run, "dry_run"):
            if not (id := what if isinstance(what, str) else what.id):
                raise InputError("dry_run takes a memory or its id, and not a message's hit.")
            return forgetting.foresee(self._scope, id)
        if isinstance(what, Hit) and what.session is not None and what.seq and what.id is None:
            said = outdated.without_note(what.text) if what.outdated else what.text
            return forgetting.forget_hit(self._scope, self._log(what.session), what.seq, said)
        return forgetting.forget(self._scope, what if isinstance(what, str) else what.id or "")

    def forget_session(self, session: str, *, seq: int | None = None) -> Forgotten:
        """Forget what was learned from a session, and stop recalling its messages so far.

        `seq` narrows it to the one message with that number.
        """
        log = self._log(session)
        seqs = forgetting.message_numbers(log)
        if seq is not None and require_count(seq, "seq") not in seqs:
            raise InputError("That entry is not a message. Give the `seq` of a hit.")
        return forgetting.forget_messages(self._scope, log, seqs if seq is None else [seq])

    def forget_all(self) -> Forgotten:
        """Forget every memory, file and message so far. Returns how many memories there were."""
        return forgetting.forget_all(self._scope)

    def export(self) -> dict[str, Any]:
        """Every memory with its sources and history, the instructions' versions, and the files."""
        namespace = find_namespace(self._resources.db, self._scope.owner)
        return {name: read(namespace) for name, read in exporting.SECTIONS.items()}

    def reindex(self) -> None:
        """Build the search index again. No model is called, apart from the embedder."""
        self._resources.search.rebuild(self._scope.owner)

    def learn(
        self,
        session: str | None = None,
        *,
        learning: Learning | None = None,
        model: str | Model | None = None,
    ) -> Learned:
        """Learn now from one session, by its id, or from all the user's, from where it stopped.

        `learning` and `model` stand in for the store's. If the model fails, this raises
        ModelError: what was learned by then stays, and the next call takes up the rest.
        """
        return run_sync(self._learn(SyncRuntime(), session, learning=learning, model=model))

    def instructions(self, version: int | None = None) -> Instructions:
        """The procedures in force now, or at an earlier version. Version 0 has none."""
        repo = self._scope.read()
        wanted = None if version is None else require_count(version, "version")
        chosen = procedures.edition(repo, wanted)
        before = procedures.edition(repo, max(chosen.number - 1, 0))
        old, new = (list(procedures.rules(repo, one).values()) for one in (before, chosen))
        diff = procedures.diff(old, new, f"version {before.number}", f"version {chosen.number}")
        at = clock.to_datetime(chosen.at) if chosen.number else None
        return Instructions(chosen.number, procedures.listing(new), diff, at)

    def proposals(self) -> builtins.list[Proposal]:
        """The learned procedures that await approval. None of them reaches a request before."""
        repo, found = self._scope.read(), []
        standing, name = repo.standing("procedure"), f"version {procedures.edition(repo).number}"
        for rule in repo.proposed():
            leaving = procedures.displaced(repo, rule)
            new = [old.text for old in [*standing, rule] if old not in leaving]
            diff = procedures.diff([old.text for old in standing], new, name, "proposed")
            found.append(Proposal(describe(self._scope, rule), diff))
        return found

    def approve(self, id: str | MemoryItem) -> MemoryItem:
        """Put a proposal in force, as a new version. Running sessions get it at their next turn."""
        decided = self._scope.change(partial(procedures.decide, id=_id_of(id), approved=True))
        return describe(self._scope, decided)

    def deny(self, id: str | MemoryItem) -> MemoryItem:
        """Turn a proposal down. The same rule is not proposed again."""
        decided = self._scope.change(partial(procedures.decide, id=_id_of(id), approved=False))
        return describe(self._scope, decided)

    def rollback(self, version: int) -> Instructions:
        """Make a new version with an earlier one's procedures, except those forgotten since."""
        number = require_count(version, "version")
        self._scope.change(lambda edit: procedures.roll_back(edit, number))
        return self.instructions()

    def tools(
        self,
        session: str | None = None,
        *,
        scopes: Iterable[str] = (),
        write: bool = True,
        tool_output: bool = False,
        outside: bool = False,
    ) -> builtins.list[Callable[..., str]]:
        """Typed functions for a model to call, bound to this scope: no argument names another.

        They are search_memory, which also reads `scopes`; with a session's id, search_history;
        and with `write`, remember and forget_memory. `tool_output` is as in recall().
        `outside` is for a model that is not in that session: it sees of it only what recall()
        would, and a quote from it erases a memory only by naming the memory's subject.
        """
        log = None if session is None else self._log(session)
        scope, *shared = self._scope.beside(scopes)
        flags = require_flag(tool_output, "tool_output"), require_flag(outside, "outside")
        box = Toolbox(scope.services, scope, shared, log, *flags)
        tools: builtins.list[Callable[..., str]] = [box.search_memory]
        if log:
            tools.append(box.search_history)
        if write:
            tools += [box.remember, box.forget_memory]
        return tools

    def file_command(self, command: Mapping[str, Any]) -> str:
        """Run one call of Anthropic's memory tool on this scope's files, and give its result."""
        return files.run(self._scope, command)

    def restore_file(self, path: str) -> str:
        """Undo the last deletion or overwrite of a memory file, within 30 days. Gives its text."""
        return self._scope.change(lambda edit: files.restore(edit, path))

    def anthropic_tool(self) -> Any:
        """Anthropic's memory tool on this scope's files, for that SDK's `tool_runner`.

        The files are filtered, exported and erased with the memories, and are not searched.
        """
        return memory_tool.sync_tool(self.file_command)

    async def _learn(
        self,
        runtime: Runtime,
        session: str | None = None,
        *,
        learning: Learning | None = None,
        model: str | Model | None = None,
    ) -> Learned:
        resources, scope = self._resources, self._scope
        if scope.shared:
            raise InputError("A shared scope has no sessions to learn from. Use remember().")
        learner = Learner(
            runtime,
            scope,
            resources.learning if learning is None else to_learning(learning),
            resources.model if model is None else to_model(model),
        )
        if session is not None:
            await learner.learn(await runtime.storage(partial(self._log, session)))
        else:
            sessions = catalog.by_recency(resources.db, scope.name, app=scope.app)
            listed = await runtime.storage(lambda: [*sessions])
            for log, _ in reversed(listed):
                with suppress(NotFoundError):  # deleted meanwhile
                    await learner.learn(log)
        return learner.result

    def _log(self, session: str) -> Log:
        log = catalog.find(self._resources.db, catalog.require_id(session, "A session's id"))
        if log is None or self._scope.shared or log.meta.user != self._scope.name:
            raise NotFoundError(
                f"{self._scope.name!r:.80} has no session {session!r:.80}. A user's memory "
                "reads that user's sessions, and a shared scope reads none."
            )
        if log.meta.app != self._scope.app:
            raise NotFoundError(
                f"{log.name} is in another app than this memory. Give store.memory() the same "
                "app= as the session has."
            )
        return log

    def _clean(self, text: str, place: str, limit: int = MOST_CHARS) -> str:
        return self._scope.services.without_secrets(require_text(text, place, limit=limit), place)

    def _author(self, by: Author) -> Author:
        if by not in self._scope.authors:
            raise InputError(f"by is {by!r:.40}. Give 'caller', or in a user's memory 'user'.")
        return by

    def _describe(self, records: Iterable[MemoryRecord]) -> builtins.list[MemoryItem]:
        search, waiting = self._resources.search, set[str]()
        if search.handlers:
            waiting = set(map(memory_id, search.status(self._scope.owner).pending_documents))
        return [describe(self._scope, record, record.id in waiting) for record in records]


def _id_of(memory: str | MemoryItem) -> str:
    return memory.id if isinstance(memory, MemoryItem) else memory


def _time(value: clock.Time | None, place: str) -> int | None:
    return None if value is None else clock.read_time(value, place)[0]


def _kinds(kinds: Collection[str] | None, choices: tuple[str, ...]) -> tuple[str, ...]:
    return choices if kinds is None else require_kinds(kinds, choices)
