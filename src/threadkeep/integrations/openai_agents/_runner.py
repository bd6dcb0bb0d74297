"""A wrapper around the SDK's default runner, which sees a RunState before any of its calls runs.

Hooks cannot do this: they are told of one call at a time, are given no id for a shell or patch
call, and hear nothing when an agent that runs as a tool resumes. A run with another session, or
none, is passed on unchanged.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from agents import RunState
from agents.tool_context import ToolContext

from threadkeep.integrations.adapter import SessionLink
from threadkeep.integrations.openai_agents._delivery import Delivery
from threadkeep.integrations.openai_agents._internals import wrap_default_runner


@dataclass(frozen=True)
class _Invocation:
    link: SessionLink | None
    delivery: Delivery | None
    is_subagent: bool
    options: dict[str, Any]


_CURRENT: ContextVar[_Invocation | None] = ContextVar("threadkeep_agents_runner", default=None)
_INSTALLING = threading.Lock()


def install() -> None:
    """Wrap the default runner, unless that has been done."""
    with _INSTALLING:
        wrap_default_runner(lambda inner: inner if isinstance(inner, _Runner) else _Runner(inner))


def is_wrapped() -> bool:
    """Whether the current run came through the wrapper."""
    return _CURRENT.get() is not None


def delivery_to(link: SessionLink) -> Delivery | None:
    """The RunState that the current run resumes on this session, if any."""
    current = _CURRENT.get()
    return current.delivery if current and current.link is link else None


def is_subagent() -> bool:
    """Whether the current run is that of an agent which runs as a tool."""
    current = _CURRENT.get()
    return bool(current and current.is_subagent)


class _Runner:
    def __init__(self, inner: Any) -> None:
        self._inner = inner

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inner, name)

    async def run(self, starting_agent: Any, input: Any, **options: Any) -> Any:
        with _invoking(input, options) as run:
            if not (run.link and run.delivery):
                return await self._inner.run(starting_agent, input, **options)
            try:
                await run.link.offload(run.delivery.claim)
                return await self._inner.run(starting_agent, input, **run.options)
            finally:
                await run.link.offload(run.delivery.release)

    def run_sync(self, starting_agent: Any, input: Any, **options: Any) -> Any:
        with _invoking(input, options) as run:
            if not run.delivery:
                return self._inner.run_sync(starting_agent, input, **options)
            try:
                run.delivery.claim()
                return self._inner.run_sync(starting_agent, input, **run.options)
            finally:
                run.delivery.release()

    def run_streamed(self, starting_agent: Any, input: Any, **options: Any) -> Any:
        with _invoking(input, options) as run:
            if not (delivery := run.delivery):
                return self._inner.run_streamed(starting_agent, input, **options)
            delivery.claim()  # on the loop, since the run starts with no await before it
            try:
                result = self._inner.run_streamed(starting_agent, input, **run.options)
            except BaseException:
                delivery.release()
                raise
            result.run_loop_task.add_done_callback(lambda _: delivery.release())
            return result


@contextmanager
def _invoking(input: Any, options: dict[str, Any]) -> Iterator[_Invocation]:
    session, outer = options.get("session"), _CURRENT.get()
    link = getattr(session, "_link", None)
    link = link if isinstance(link, SessionLink) else None
    if outer and outer.delivery:
        outer.delivery.has_acted = True  # no hook says so when an agent that runs as a tool resumes
    delivery = None
    if link and isinstance(input, RunState):
        delivery = Delivery(link, input)
        options = {**options, "hooks": delivery.watching(options.get("hooks"))}
    run = _Invocation(link, delivery, isinstance(options.get("context"), ToolContext), options)
    token = _CURRENT.set(run)
    try:
        yield run
    finally:
        _CURRENT.reset(token)
