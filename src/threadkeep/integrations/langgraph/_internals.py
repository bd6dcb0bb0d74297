"""What a run does not tell its saver, cache or middleware through any public interface.

The names come from LangGraph itself, so a version that lacks one fails at import. A run that lacks
one of the values fails when it is asked for: none of them has a default that would be safe.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.config import get_config

from threadkeep import MissingExtraError


def _changed(what: object) -> MissingExtraError:
    return MissingExtraError(
        f"This LangGraph has changed a part that threadkeep relies on ({what}). "
        "Upgrade threadkeep, or install an earlier LangGraph."
    )


try:
    from langgraph._internal._constants import (
        CACHE_NS_WRITES,
        CONFIG_KEY_CALL,
        CONFIG_KEY_CHECKPOINT_MAP,
        CONFIG_KEY_CHECKPOINTER,
        CONFIG_KEY_DURABILITY,
        CONFIG_KEY_READ,
        CONFIG_KEY_RUNTIME,
        CONFIG_KEY_TASK_ID,
    )
    from langgraph.pregel._loop import AsyncPregelLoop, SyncPregelLoop
except ImportError as error:
    raise _changed(error) from error

Loop = SyncPregelLoop | AsyncPregelLoop


def configurable(config: RunnableConfig | None) -> Mapping[str, Any]:
    return (config or {}).get("configurable") or {}


def is_in_task(config: RunnableConfig) -> bool:
    """Whether it is the config of a node, or of a graph that a node invoked."""
    return CONFIG_KEY_TASK_ID in configurable(config)


def _of_task(config: RunnableConfig, key: str) -> Any:
    """A value that LangGraph gives every node, or None outside one."""
    if key not in configurable(config) and is_in_task(config):
        raise _changed(f"a node's config has no {key}")
    return configurable(config).get(key)


def run_of(config: RunnableConfig) -> object:
    """The one object that all the configs of a run share, or None outside a run."""
    runtime = _of_task(config, CONFIG_KEY_RUNTIME)
    return runtime and runtime.control


def is_running(config: RunnableConfig) -> bool:
    return _of_task(config, CONFIG_KEY_RUNTIME) is not None


def checkpointer_of(config: RunnableConfig) -> object:
    return _of_task(config, CONFIG_KEY_CHECKPOINTER)


def checkpoints_under_way(config: RunnableConfig) -> dict[str, str]:
    """The checkpoints that a node started from, by namespace, unless the run saves only at exit."""
    is_deferred = configurable(config).get(CONFIG_KEY_DURABILITY) == "exit"
    return {} if is_deferred else dict(_of_task(config, CONFIG_KEY_CHECKPOINT_MAP) or {})


def channel_value(config: RunnableConfig, channel: str) -> Any:
    """The channel's value, or None outside a run. Raises KeyError if the graph has none such."""
    read = _of_task(config, CONFIG_KEY_READ)
    return read([channel], False).get(channel) if read else None


def ambient_config() -> RunnableConfig:
    """The config of the node or tool that is the caller. It is empty outside a run."""
    try:
        return get_config()
    except RuntimeError:
        return {}


def is_of_task(cache_namespace: Sequence[str]) -> bool:
    """Whether it is a namespace in which a graph caches a node's result."""
    return CACHE_NS_WRITES in cache_namespace[:1]


def loop_of(config: RunnableConfig) -> Loop | None:
    """The run of the graph or subgraph that this config's node is in, or None outside one."""
    if (call := _of_task(config, CONFIG_KEY_CALL)) is None:
        return None
    loop = getattr(getattr(call, "keywords", {}).get("schedule_task"), "__self__", None)
    if not isinstance(loop, Loop):
        raise _changed("a node's config does not lead to its run")
    return loop


def let_go(loop: Loop) -> None:
    """Break the two reference cycles of a run that has ended and has saved everything.

    Or its messages would stay in memory until a full garbage collection.
    """
    vars(loop).pop("_put_checkpoint_fut", None)
    loop._checkpointer_put_after_previous = None


# A list that is emptied afterwards, since tasks that start meanwhile keep a copy of the context.
_CALLING: ContextVar[Sequence[Loop]] = ContextVar("threadkeep_langgraph_loop", default=())


def calling_loop() -> Loop | None:
    """The run that is reading from its saver or cache, through any wrapper that keeps the context.

    LangGraph hands neither of them the run's input or its end, nor a cache its config, so the
    methods that read are wrapped to tell. A caller that needs the run must raise on None.
    """
    return next(iter(_CALLING.get()), None)


@contextmanager
def _calling(loop: Loop) -> Iterator[None]:
    token = _CALLING.set(held := [loop])
    try:
        yield
    finally:
        held.clear()
        _CALLING.reset(token)


def _announced(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def call(loop: Loop, *args: Any, **options: Any) -> Any:
        with _calling(loop):
            return method(loop, *args, **options)

    return call


def _announced_async(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    async def call(loop: Loop, *args: Any, **options: Any) -> Any:
        with _calling(loop):
            return await method(loop, *args, **options)

    return call


def _announce_reads() -> None:
    for kind, name, wrap in (
        (SyncPregelLoop, "__enter__", _announced),
        (SyncPregelLoop, "match_cached_writes", _announced),
        (AsyncPregelLoop, "__aenter__", _announced_async),
        (AsyncPregelLoop, "amatch_cached_writes", _announced_async),
    ):
        if not hasattr(kind, name):
            raise _changed(f"{kind.__name__} has no {name}")
        setattr(kind, name, wrap(getattr(kind, name)))


_announce_reads()
