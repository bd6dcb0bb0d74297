"""LangGraph's checkpointer interface, over a store."""

import copy
import sys
from collections import deque
from collections.abc import (
    AsyncIterator,
    Callable,
    Collection,
    Coroutine,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
)
from contextlib import suppress
from functools import wraps
from operator import attrgetter
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    DeltaChannelHistory,
    TranscriptConflictError,
    get_checkpoint_metadata,
)
from langgraph.checkpoint.serde.types import _Transcript, _TranscriptRef

from threadkeep import AsyncStore, InputError, NotFoundError, OwnershipError, Store
from threadkeep.integrations._langgraph_rows.borrowed import require_text, session_name
from threadkeep.integrations._langgraph_rows.checkpoints import CheckpointRow
from threadkeep.integrations.adapter import Caller, StoreLink, current_caller
from threadkeep.integrations.langgraph._bounds import ConfigKeys
from threadkeep.integrations.langgraph._checkpointer.authors import RunInput
from threadkeep.integrations.langgraph._checkpointer.catalog import Threads
from threadkeep.integrations.langgraph._checkpointer.failed_writes import ExitHooks
from threadkeep.integrations.langgraph._checkpointer.step import CheckpointWrite
from threadkeep.integrations.langgraph._checkpointer.thread import Thread
from threadkeep.integrations.langgraph._checkpointer.version_token import VersionToken
from threadkeep.integrations.langgraph._internals import (
    ambient_config,
    checkpointer_of,
    configurable,
    is_running,
    run_of,
)
from threadkeep.integrations.langgraph._types import shape_of
from threadkeep.integrations.langgraph._values import Values, unlisted_kind

P = ParamSpec("P")
T = TypeVar("T")
_Awaited = Coroutine[Any, Any, T]

_FAILURES_REMEMBERED = 256


def _awaited(
    method: Callable[Concatenate[Any, P], T],
) -> Callable[Concatenate[Any, P], _Awaited[T]]:
    @wraps(method)
    async def call(self: "ThreadkeepSaver", /, *args: P.args, **kwargs: P.kwargs) -> T:
        # By name, so that a subclass's method serves both ways.
        own: Callable[P, T] = getattr(self, method.__name__)
        return await self._link.offload(lambda: own(*args, **kwargs))

    return call


class ThreadkeepSaver(BaseCheckpointSaver[int]):
    """A checkpointer, sync and async at once. Each thread is the session with that id.

    `allow` lists the application's own types that the state may hold. `user_key`, `app_key` and
    `private_key` are the config keys that hold what `Store.session` takes as `user`, `app` and
    `private`. `messages_key` is the channel that holds the conversation.
    A run that another writer overtakes raises ConflictError. The store stays the caller's to close.

    A config with `"user_id": None` opens and lists only the threads that have no user.

    These types need no `allow`: JSON values, bytes, tuples, sets, deques, dates and times, Decimal,
    UUID, paths, IP addresses, patterns, Pydantic's secrets, NumPy arrays, LangChain's messages,
    documents, generations and agent actions, and LangGraph's Send, Command, Interrupt and
    Overwrite. An exception is stored as its repr, and another subclass of dict, list or str as
    the plain type.
    """

    def __init__(
        self,
        store: Store | AsyncStore,
        *,
        allow: Iterable[type] = (),
        user_key: str = "user_id",
        app_key: str | None = "app_id",
        private_key: str | None = "private",
        messages_key: str = "messages",
    ) -> None:
        super().__init__()
        self._link = StoreLink(store)
        self._keys = ConfigKeys(require_text(user_key, "user_key"), app_key, private_key)
        self._threads = Threads(
            self._link.store, Values(allow), require_text(messages_key, "messages_key")
        )
        # So that a node which waits for a checkpoint learns that it will never come.
        self._failures: deque[tuple[object, Exception]] = deque(maxlen=_FAILURES_REMEMBERED)
        self._exit_hooks = ExitHooks()
        self._derived: dict[frozenset[type], Threads] = {}

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        """The checkpoint that the config names, or else the latest, with its pending writes."""
        self._exit_hooks.watch_caller(config)
        namespace, id = _position(config)
        # A run starts its session here, since its first writes may overtake its first checkpoint.
        create = is_running(config)
        if self._failures and not namespace:  # a caller may use one RunControl for many runs
            for failure in [one for one in self._failures.copy() if one[0] is run_of(config)]:
                with suppress(ValueError):
                    self._failures.remove(failure)
        return self._use(
            config, lambda thread: thread.get(namespace, id, marked=True, for_run=create), create
        )

    def list(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> Iterator[CheckpointTuple]:
        """Checkpoints, the newest first. With no thread id: of all within the config's bounds."""
        self._exit_hooks.watch_caller(config or {})
        given = configurable(config)
        bounds, namespace, only = (
            self._keys.read(config),
            given.get("checkpoint_ns"),
            given.get("checkpoint_id"),
        )
        end = _position(before)[1] if before else None
        threads, revive = self._threads, self._threads.values.revive

        def matches(saved: CheckpointRow) -> bool:
            if (only and saved.id != only) or (end and saved.id >= end):
                return False
            metadata = revive(saved.metadata) if filter else {}
            return all(metadata.get(key) == value for key, value in (filter or {}).items())

        def candidates(thread: Thread) -> Iterable[CheckpointRow]:
            if namespace is not None:
                return thread.rows.history(namespace, only or end)
            return sorted(thread.rows.history(None), key=attrgetter("id"), reverse=True)

        def load(id: str, saved: CheckpointRow) -> CheckpointTuple | None:
            return threads.use(id, bounds, lambda t: t.get(saved.namespace, saved.id, marked=False))

        left = sys.maxsize if limit is None else limit
        for id in threads.ids(bounds) if given.get("thread_id") is None else [_thread_id(given)]:
            for saved in (threads.use(id, bounds, candidates) if left > 0 else None) or ():
                if matches(saved) and (found := load(id, saved)):
                    yield found
                    if (left := left - 1) == 0:
                        return

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        """Save a checkpoint and the session's messages in one commit. Safe to repeat.

        Raises ConflictError if another writer has changed the thread since this run read it, and
        InputError for a value whose type is not allowed.
        """
        namespace, parent = _position(config)
        if metadata.get("source") == "loop":  # a subgraph's read looks like any node's get_state
            self._exit_hooks.require_watched(config)
        # Only a config that has been through a graph has a recursion limit.
        guarded = isinstance(parent, VersionToken) or "recursion_limit" in config
        metadata = get_checkpoint_metadata(config, metadata)
        step = CheckpointWrite(namespace, parent, checkpoint, metadata, new_versions, guarded)
        step.input = None if namespace else self._input_of(config)
        self._change(config, checkpoint["id"], lambda thread: thread.put(step))
        place = {"thread_id": config["configurable"]["thread_id"], "checkpoint_ns": namespace}
        return {"configurable": {**place, "checkpoint_id": str.__str__(checkpoint["id"])}}

    def put_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        """Save a task's writes, atomically. A repeat changes only its error or interrupt."""
        namespace, id = _position(config)
        if id is None:
            raise InputError("Writes belong to a checkpoint. Give its checkpoint_id in the config.")
        if writes:
            self._change(
                config,
                (id, task_id),
                lambda thread: thread.put_writes(namespace, id, writes, task_id, task_path),
            )

    def get_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        """Each delta channel's last snapshot before this checkpoint, and the writes since."""
        found = self._use(config, lambda thread: thread.deltas(*_position(config), channels))
        return found or {channel: {"writes": []} for channel in channels}

    def get_transcript(self, *, config: RunnableConfig, ref: _TranscriptRef) -> _Transcript:
        """A transcript channel's entries. Raises NotFoundError if the thread is gone."""
        found = self._use(config, lambda thread: thread.transcript(_position(config)[0], ref))
        if found is None:
            raise _gone(config)
        return found

    def delete_thread(self, thread_id: str) -> None:
        """Delete the session, as `Store.delete` does, and those of its subagents."""
        self._threads.delete(str(thread_id))

    def delete_for_runs(self, run_ids: Sequence[str]) -> None:
        """Drop these runs' checkpoints, in every thread. Messages are withdrawn, not erased."""
        if run_ids:
            self._threads.delete_runs(set(_strings(run_ids, "run_ids")))

    def copy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        """Start a new thread, of the same user, with this one's whole history.

        It is not atomic: after a failure, delete the copy and repeat.
        """
        self._threads.copy(str(source_thread_id), str(target_thread_id))

    def prune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        """Keep each namespace's latest checkpoint and what its delta channels need, or "delete"."""
        actions = {"keep_latest": self._threads.keep_latest, "delete": self._threads.delete}
        if strategy not in actions:
            raise InputError(f"strategy is {strategy!r:.40}. Use 'keep_latest' or 'delete'.")
        for id in _strings(thread_ids, "thread_ids"):
            actions[strategy](id)

    def with_allowlist(self, extra_allowlist: Collection[tuple[str, ...]]) -> Self:
        """Under LANGGRAPH_STRICT_MSGPACK, a graph passes the types that its schema names."""
        named = (getattr(sys.modules.get(name[0]), name[-1], None) for name in extra_allowlist)
        kinds = frozenset(k for k in named if isinstance(k, type) and shape_of(k, ""))
        if kinds <= self._threads.values.allowed.keys():
            return self
        if kinds not in self._derived:
            self._derived[kinds] = self._threads.allowing(kinds)
        clone = copy.copy(self)
        clone._threads, clone._derived = self._derived[kinds], {kinds: self._derived[kinds]}
        return clone

    async def alist(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> AsyncIterator[CheckpointTuple]:
        """`list`, read off the event loop."""
        self._exit_hooks.watch_caller(config or {})
        listed = self.list(config, filter=filter, before=before, limit=limit)
        while found := await self._link.offload(lambda: next(listed, None)):
            yield found

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        """`get_tuple`, off the event loop."""
        self._exit_hooks.watch_caller(config)
        return await self._link.offload(lambda: self.get_tuple(config))

    aput = _awaited(put)
    aput_writes = _awaited(put_writes)
    aget_delta_channel_history = _awaited(get_delta_channel_history)
    aget_transcript = _awaited(get_transcript)
    adelete_thread = _awaited(delete_thread)
    adelete_for_runs = _awaited(delete_for_runs)
    acopy_thread = _awaited(copy_thread)
    aprune = _awaited(prune)

    def _use(
        self,
        config: RunnableConfig,
        work: Callable[[Thread], T],
        create: bool = False,
        threads: Threads | None = None,
    ) -> T | None:
        id, bounds = _thread_id(configurable(config)), self._keys.read(config)
        caller = _caller_of(id) if create else None
        try:
            return (threads or self._threads).use(id, bounds, work, create=create, caller=caller)
        except OwnershipError:
            session = self._threads.live_session(id)
            is_theirs = session and bounds.user in (..., session.user)
            what, key = ("app", self._keys.app) if is_theirs else ("user", self._keys.user)
            raise OwnershipError(
                f"{session_name(id)} is another {what}'s, or was started with no {what}, which is "
                f"what None stands for. To go on with it, as after an approval, leave {key} out or "
                "give its owner's. For a new conversation, choose another thread_id."
            ) from None

    def _input_of(self, config: RunnableConfig) -> RunInput | None:
        if (loop := self._exit_hooks.root_loop(config)) is None:
            return None
        return RunInput(loop.input, self._threads.messages_key, sees_every_run=True)

    def _change(
        self, config: RunnableConfig, write: object, work: Callable[[Thread], object]
    ) -> None:
        """A run never brings back a thread that was deleted or erased while it ran."""
        hook = self._exit_hooks.of(config)
        threads = (hook and hook.threads) or self._threads
        try:
            if self._use(config, lambda t: [work(t)], not is_running(config), threads) is None:
                raise _gone(config)
        except TranscriptConflictError:
            raise  # no failure: LangGraph forks the transcript and saves again
        except Exception as error:
            # A subgraph's steps would run again. The root's refusal keeps the thread readable.
            kind = unlisted_kind(error) if _position(config)[0] else None
            if hook and kind and kind not in threads.values.allowed:
                hook.admit(kind, error, threads)
                self._change(config, write, work)
                return
            if hook:
                hook.failed[write] = error
            if (control := run_of(config)) is not None:
                self._failures.append((control, error))
            raise
        if hook:
            hook.failed.pop(write, None)

    def _require_unfailed(self, config: RunnableConfig) -> None:
        """Raises what a write of the same run has raised."""
        for control, error in self._failures.copy():
            if control is run_of(config):
                raise error


def _caller_of(id: str) -> Caller | None:
    """The run of another thread, if this one is invoked from its node or tool."""
    outer = ambient_config()
    saver, other = checkpointer_of(outer), configurable(outer).get("thread_id")
    if isinstance(saver, ThreadkeepSaver) and other is not None and str(other) != id:
        return Caller(lambda: saver._threads.live_session(str(other)))
    return current_caller()


def _thread_id(given: Mapping[str, Any]) -> str:
    if given.get("thread_id") is None:
        raise InputError("The config names no thread. Pass {'configurable': {'thread_id': …}}.")
    return str(given["thread_id"])


def _position(config: RunnableConfig) -> tuple[str, str | None]:
    given = configurable(config)
    return given.get("checkpoint_ns") or "", given.get("checkpoint_id") or None


def _gone(config: RunnableConfig) -> NotFoundError:
    name = session_name(_thread_id(config["configurable"]))
    return NotFoundError(f"{name} was deleted during this run. Invoke the graph to start it anew.")


def _strings(ids: Sequence[str], place: str) -> Iterator[str]:
    if isinstance(ids, str):
        raise InputError(f"{place} must be a list of ids, not one string.")
    return map(str, ids)
