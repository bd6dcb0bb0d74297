"""What a run does not tell its saver, cache or middleware through any public interface.

The names come from LangGraph itself, so a version that lacks one fails at import.
"""

import inspect
from collections.abc import Mapping
from typing import Any

from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config

from threadkeep._errors import MissingExtraError

try:
    from langgraph._internal._constants import (
        CONFIG_KEY_CALL,
        CONFIG_KEY_CHECKPOINT_MAP,
        CONFIG_KEY_CHECKPOINTER,
        CONFIG_KEY_DURABILITY,
        CONFIG_KEY_READ,
        CONFIG_KEY_RUNTIME,
    )
    from langgraph.pregel._loop import AsyncPregelLoop, SyncPregelLoop
except ImportError as error:
    raise MissingExtraError(
        f"This LangGraph has changed a part that threadkeep relies on ({error}). "
        "Upgrade threadkeep, or install an earlier LangGraph."
    ) from error

Loop = SyncPregelLoop | AsyncPregelLoop

_CALLERS_SEARCHED = 12


def configurable(config: RunnableConfig | None) -> Mapping[str, Any]:
    return (config or {}).get("configurable") or {}


def is_running(config: RunnableConfig) -> bool:
    return CONFIG_KEY_RUNTIME in configurable(config)


def run_of(config: RunnableConfig) -> object:
    """The one object that all the configs of a run share. None outside a run."""
    return configurable(config)[CONFIG_KEY_RUNTIME].control if is_running(config) else None


def checkpointer_of(config: RunnableConfig) -> object:
    return configurable(config).get(CONFIG_KEY_CHECKPOINTER)


def checkpoints_under_way(config: RunnableConfig) -> dict[str, str]:
    """Those that a node started from, by namespace, unless the run saves only at its end."""
    given = configurable(config)
    is_deferred = given.get(CONFIG_KEY_DURABILITY) == "exit"
    return {} if is_deferred else dict(given.get(CONFIG_KEY_CHECKPOINT_MAP) or {})


def channel_value(config: RunnableConfig, channel: str) -> Any:
    """None outside a run. Raises KeyError if the graph has no such channel."""
    read = configurable(config).get(CONFIG_KEY_READ)
    return read([channel], False).get(channel) if read else None


def ambient_config() -> RunnableConfig | None:
    """That of the node or tool which is the caller. None outside a run."""
    return var_child_runnable_config.get()


def loop_of(config: RunnableConfig) -> Loop | None:
    """The run of the graph or subgraph that a node with this config is in."""
    call = configurable(config).get(CONFIG_KEY_CALL)
    loop = getattr(getattr(call, "keywords", {}).get("schedule_task"), "__self__", None)
    return loop if isinstance(loop, Loop) else None


def calling_loop() -> Loop | None:
    """The run that is the caller, or nearly so."""
    frame = inspect.currentframe()
    for _ in range(_CALLERS_SEARCHED):
        if (frame := frame and frame.f_back) is None:
            break
        if isinstance(loop := frame.f_locals.get("self"), Loop):
            return loop
    return None
