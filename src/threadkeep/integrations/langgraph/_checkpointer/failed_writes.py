"""Makes a failed write known when its run ends.

LangGraph saves in the background, and drops a write's error if the run ends with an exception of
its own. An interrupt that leaves a subgraph is one, so the thread would seem safely paused.
"""

import logging
from weakref import WeakValueDictionary

from langchain_core.runnables import RunnableConfig
from langgraph.errors import GraphBubbleUp

from threadkeep import InputError
from threadkeep.integrations.langgraph._checkpointer.catalog import Threads
from threadkeep.integrations.langgraph._internals import (
    Loop,
    calling_loop,
    configurable,
    is_in_task,
    is_running,
    let_go,
    run_of,
)

_logger = logging.getLogger("threadkeep.langgraph")


class ExitHook:
    """The exit hook of one run of one graph or subgraph, which raises what its writes raised."""

    def __init__(self, loop: Loop) -> None:
        self.loop: Loop | None = loop
        self.failed: dict[object, Exception] = {}  # by write, until a repeat of it succeeds
        self.threads: Threads | None = None  # set once they have to take a type that is not allowed
        self._unlisted: InputError | None = None

    def admit(self, kind: type, refusal: Exception, threads: Threads) -> None:
        """Saving a type lets stored data choose nothing: loading it still needs `allow`."""
        self.threads = threads.allowing([kind])
        self._unlisted = self._unlisted or InputError(
            f"{refusal} The subgraph's steps were saved, so once the type is allowed, "
            "invoke(None, config) goes on from there."
        )

    def __call__(self, kind: object, raised: BaseException | None, traceback: object) -> None:
        """LangGraph calls this once the run's last write has finished."""
        if self.loop:
            let_go(self.loop)
        self.loop = self.threads = None
        error = next(iter(self.failed.values()), self._unlisted)
        if error is None or type(error) is kind:
            return
        if raised is None or isinstance(raised, GraphBubbleUp):
            raise error
        _logger.error("A run that stopped early also met an error while saving. %s", error)


class ExitHooks:
    """The exit hooks of the runs that are using one saver."""

    def __init__(self) -> None:
        # Each is held by its run, since one that fails to start is never ended.
        self._watched: WeakValueDictionary[object, ExitHook] = WeakValueDictionary()

    def watch_caller(self, config: RunnableConfig) -> None:
        """Start watching the run that is reading its first checkpoint."""
        if loop := calling_loop():
            if (known := self.of(loop.config)) is None or known.loop is not loop:
                self._watched[_key(loop.config)] = hook = ExitHook(loop)
                loop.stack.push(hook)
        elif not is_in_task(config):
            self.require_watched(config)

    def require_watched(self, config: RunnableConfig) -> None:
        """Refuse an unwatched run, which could lose a write or mistake who said a message."""
        if is_running(config) and _key(config) not in self._watched:
            raise InputError(
                "ThreadkeepSaver cannot find the run that is calling it, so it could not report a "
                "failed write. Give it to compile(checkpointer=...) directly. A wrapper that "
                "changes threads must keep context variables: use asyncio.to_thread, or "
                "contextvars.copy_context().run."
            )

    def of(self, config: RunnableConfig) -> ExitHook | None:
        hook = self._watched.get(_key(config))
        return hook if hook and hook.loop else None

    def root_loop(self, config: RunnableConfig) -> Loop | None:
        """The root graph's run, from the config of any of its nodes or subgraphs."""
        hook = self._watched.get((*_key(config)[:2], ""))
        return hook.loop if hook else None


def _key(config: RunnableConfig) -> tuple[object, str, str]:
    given = configurable(config)
    return run_of(config), str(given.get("thread_id")), given.get("checkpoint_ns") or ""
