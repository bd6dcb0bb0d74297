"""Makes an awaited method from a plain one, so that the logic is written once."""

from collections.abc import Callable, Coroutine
from functools import wraps
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

from threadkeep._models.runtime import AsyncRuntime, Runtime
from threadkeep._threads import Executor

P = ParamSpec("P")
S = TypeVar("S")
T = TypeVar("T")
U = TypeVar("U")
Awaited = Coroutine[Any, Any, T]


class AsyncWrapper(Generic[S]):
    def __init__(self, sync: S, executor: Executor) -> None:
        self._sync = sync
        self._executor = executor

    def _target(self) -> S:
        return self._sync

    async def _in_executor(self, work: Callable[[], T]) -> T:
        return await self._executor.run(work)


def awaited(method: Callable[Concatenate[S, P], T]) -> Callable[Concatenate[Any, P], Awaited[T]]:
    return awaited_as(method, lambda result, executor: result)


def awaited_as(
    method: Callable[Concatenate[S, P], T], wrap: Callable[[T, Executor], U]
) -> Callable[Concatenate[Any, P], Awaited[U]]:
    @wraps(method)
    async def call(self: AsyncWrapper[S], /, *args: P.args, **kwargs: P.kwargs) -> U:
        return await self._in_executor(
            lambda: wrap(method(self._target(), *args, **kwargs), self._executor)
        )

    return call


def natively(
    logic: Callable[Concatenate[S, Runtime, P], Awaited[T]], method: Callable[Concatenate[S, P], T]
) -> Callable[Concatenate[Any, P], Awaited[T]]:
    """For a method that calls a model: that call runs on the loop, where it can be cancelled."""

    @wraps(method)
    async def call(self: AsyncWrapper[S], /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await logic(self._sync, AsyncRuntime(self._in_executor), *args, **kwargs)

    return call
