"""What a run does not tell its saver, cache or middleware through any public interface.

The names come from LangGraph itself, so a version that lacks one fails at import. A run that lacks
one of the values fails when it is asked for: none of them has a default that would be safe.
"""

import inspect
from collections.abc import Mapping, Sequence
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


def calling_loop() -> Loop | None:
    """The run that is calling its saver or cache, through any number of wrappers on this thread.

    LangGraph hands neither of them the run's input or its end, nor a cache its config, so only the
    stack tells. A caller that needs the run must raise when this gives None.
    """
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        is_theirs = frame.f_globals.get("__name__") == SyncPregelLoop.__module__
        if is_theirs and isinstance(loop := frame.f_locals.get("self"), Loop):
            return loop
    return None
