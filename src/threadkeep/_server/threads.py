"""The way from the event loop to code that blocks. It costs less than the framework's own."""

from collections.abc import Callable
from functools import partial
from typing import ParamSpec, TypeVar

from threadkeep._threads import Executor

P = ParamSpec("P")
T = TypeVar("T")

_executor = Executor()


async def on_thread(work: Callable[P, T], /, *arguments: P.args, **keywords: P.kwargs) -> T:
    return await _executor.run(partial(work, *arguments, **keywords))
