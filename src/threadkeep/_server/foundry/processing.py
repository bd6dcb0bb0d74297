"""Turns an update's messages into memories, as a job that any of a store's servers may run."""

from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from typing import Final, cast

from threadkeep import (
    InputError,
    Learning,
    MemoryChange,
    Model,
    ModelError,
    Session,
    Store,
    ThreadkeepError,
    Usage,
)
from threadkeep._api.internals import resources_of
from threadkeep._api.memory.memory import Author
from threadkeep._api.resources import Resources
from threadkeep._jobs import queue
from threadkeep._jobs.worker import Handler, Worker
from threadkeep._log import catalog
from threadkeep._log.calls import spending
from threadkeep._log.head import Head, Meta
from threadkeep._log.writer import Log
from threadkeep._memory.extraction.learner import Learner
from threadkeep._memory.store.procedures import MOST_RULES
from threadkeep._memory.store.records import MemoryKind
from threadkeep._memory.store.repository import CURSOR, MOST_CHARS
from threadkeep._models.completion import total_usage
from threadkeep._models.model import to_model
from threadkeep._models.runtime import SyncRuntime, run_sync
from threadkeep._namespaces.namespaces import ErasedError
from threadkeep._server.foundry import stores, updates
from threadkeep._server.foundry.scopes import Scopes, StoreScope, names_in
from threadkeep._server.foundry.stores import MemoryStore
from threadkeep._server.foundry.updates import OperationKind, Said, Update
from threadkeep._server.http.errors import describe
from threadkeep._storage import clock, keys
from threadkeep._storage.database import Database
from threadkeep._storage.urls import connect

_MOST_TRIES = 3
_MODEL_CALLS_AT_ONCE = 4
_PIECE_CHARS = MOST_CHARS // 2  # masking again may lengthen a piece
_OPERATIONS: Final[Mapping[str, OperationKind]] = {
    "added": "create",
    "merged": "update",
    "retired": "delete",
}


class Processor:
    """Runs updates on workers of its own, so that a slow model holds up no other job."""

    def __init__(self, store: Store, models: Mapping[str, str | Model]) -> None:
        self._resources = resources = resources_of(store)
        self._models = {name: to_model(model) for name, model in models.items()}
        handlers: dict[str, Handler] = {updates.JOB: self._run, stores.REMOVAL_JOB: self._remove}
        count = _MODEL_CALLS_AT_ONCE if self._models or resources.model else 1
        self._workers = [Worker(resources.db, handlers) for _ in range(count)]

    def start(self) -> None:
        """One worker looks for what other processes left. The rest start with the first update."""
        self._workers[0].wake()

    def wake(self) -> None:
        for worker in self._workers:
            worker.wake()

    def close(self) -> None:
        for worker in self._workers:
            worker.close()

    def model_for(self, name: str) -> Model | None:
        """Give the model that the operator set for a name, or None on a server with no models."""
        model = self._models.get(name, self._resources.model)
        if model is None and self._models:
            raise InputError(
                f"This server has no chat_model {name!r:.80}. Use one of "
                f"{', '.join(sorted(self._models))}, or add it with --foundry-model NAME=MODEL."
            )
        return model

    def _remove(self, claim: queue.ClaimedJob) -> None:
        stores.remove_scopes(self._resources.db, self._resources.search, claim.slot.home)

    def _run(self, claim: queue.ClaimedJob) -> None:
        db = self._resources.db
        if (names := names_in(db, claim.slot.home)) and (store := stores.find(db, names[0])):
            scopes = Scopes(self._resources, store)
            scope = scopes.find(names[1])
            if scope and scope.namespace.partition == claim.slot.home:
                with suppress(ErasedError):  # the scope was deleted meanwhile
                    if update := updates.take(scope):
                        self._try(_Attempt(scopes, scope, update))

    def _try(self, attempt: "_Attempt") -> None:
        tries = attempt.update.tries
        if tries > _MOST_TRIES:
            attempt.end(status="failed", error=("internal", "Its server died while running it."))
            return
        try:
            attempt.run(self.model_for(attempt.store.chat_model))
        except ErasedError:
            raise
        except Exception as error:
            if tries < _MOST_TRIES and _may_pass(error):
                attempt.end()
                raise
            # In the words for users, since a user's token may read it.
            _, told = describe(error, trusted=False)
            attempt.end(status="failed", error=(told["code"], told["message"]))
        else:
            attempt.end(status="completed")


class _Attempt:
    """One try at an update. What it stored stays, and the next try goes on from there."""

    def __init__(self, scopes: Scopes, scope: StoreScope, update: Update) -> None:
        self.store = scopes.store
        self.update = update
        self._scope = scope
        self._memory = scopes.memory(scope)
        self._log_key = keys.LOG_PREFIX + bytes.fromhex(update.id.zfill(18))
        self._operations = list(update.operations)
        self._usage = update.usage or Usage(0, 0)

    def run(self, model: Model | None) -> None:
        said = updates.messages(self._scope.read(), self.update.id)
        if model is None:
            self._keep(said)
        elif said:
            self._learn(said, model)

    def end(self, **fields: object) -> None:
        operations = tuple(dict.fromkeys(self._operations))
        reached = self.update.changed(operations=operations, usage=self._usage, **fields)
        updates.record(self._scope, reached, [CURSOR + self._log_key])

    def _keep(self, said: Sequence[Said]) -> None:
        """Store each message as a memory in its speaker's name, for lack of a model."""
        options = self.store.options
        for one in said:
            if options.chat_summary_enabled:
                kind: MemoryKind = "summary"
            elif options.user_profile_enabled and one.role == "user":
                kind = "fact"
            else:
                continue
            for piece in _pieces(one.text):
                text = piece if one.role == "user" else f"Assistant: {piece}"
                at = clock.to_datetime(one.at)
                item = self._memory.remember(
                    self._scope.services.clean(text),  # a cut can make a secret's shape
                    kind=kind,
                    at=at,
                    ttl=self.store.ttl,
                    by=cast(Author, one.role),  # the scope takes "assistant" too
                )
                self._operations.append(("update" if item.sources[1:] else "create", item.id))

    def _learn(self, said: Sequence[Said], model: Model) -> None:
        learning = _learning(self.store, self._scope, all(one.may_instruct for one in said))
        learner = Learner(SyncRuntime(), self._scope, learning, model)
        # The learner reads a log. This one is in memory, so that no session is left to erase, and
        # has the same key at every try, so that the learner's place in it holds.
        with closing(connect(":memory:")) as backend:
            db, key = Database(backend), self._log_key
            meta = Meta(self._scope.public_id(updates.PREFIX, self.update.id), None, 0, key)
            head = Head(0, 0, 0, 0)
            db.commit(catalog.start_operations(key, meta, head))
            log = Log(db, key, meta, head)
            session = Session(log, Resources(db, None, False, None, None, None, False))
            for one in said:
                message = {"role": one.role, "content": one.text}
                session.append(message, at=clock.to_datetime(one.at))
            try:
                run_sync(learner.learn(log))
            finally:
                spending.carry_over(log, self._scope.services.db)
                result = learner.result
                self._operations += map(_operation, filter(_is_visible, result.changes))
                self._usage = total_usage([self._usage, result.usage])


def _learning(store: MemoryStore, scope: StoreScope, may_instruct: bool) -> Learning:
    options = store.options
    has_room = len(scope.read().standing("procedure")) < MOST_RULES
    wanted: dict[MemoryKind, bool] = {
        "profile": options.user_profile_enabled,
        "fact": options.user_profile_enabled,
        "summary": options.chat_summary_enabled,
        "procedure": options.procedural_memory_enabled and has_room and may_instruct,
    }
    return Learning(
        kinds=[kind for kind, enabled in wanted.items() if enabled],
        keep=options.user_profile_details or "",
        ttl=store.ttl,
        approval=False,  # this API has no way to give one
    )


def _is_visible(change: MemoryChange) -> bool:
    return change.item.state == "current" or change.action == "retired"


def _operation(change: MemoryChange) -> tuple[OperationKind, str]:
    return _OPERATIONS[change.action], change.item.id


def _may_pass(error: Exception) -> bool:
    if isinstance(error, ModelError):
        return error.status is None or error.status in (408, 429) or error.status >= 500
    return isinstance(error, ThreadkeepError) and not isinstance(error, InputError)


def _pieces(text: str) -> list[str]:
    pieces, start = [], 0
    while (end := start + _PIECE_CHARS) < len(text):
        cut = text.rfind(" ", start + _PIECE_CHARS // 2, end) + 1 or end
        pieces.append(text[start:cut])
        start = cut
    return [piece for piece in [*pieces, text[start:]] if piece.strip()]
