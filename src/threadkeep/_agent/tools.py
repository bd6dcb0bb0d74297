"""Typed functions as tools."""

import inspect
import logging
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import wraps
from typing import Any, TypeVar, cast, overload

from threadkeep._agent.schemas import Signature
from threadkeep._api.aio import AsyncSession
from threadkeep._api.session import Session
from threadkeep._api.state import State
from threadkeep._context.wording import NO_OUTPUT
from threadkeep._errors import InputError
from threadkeep._formats import parts
from threadkeep._log import clock
from threadkeep._log.tool_runs import fingerprint

F = TypeVar("F", bound=Callable[..., Any])
Approval = bool | Callable[..., object]

_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
_OPTIONS = "_threadkeep_tool"
logger = logging.getLogger("threadkeep.agent")


@dataclass(frozen=True, slots=True)
class ToolContext:
    """A tool gets one for each parameter of this type. The model never sees that parameter."""

    session: Session
    async_session: AsyncSession = field(repr=False)
    """The same session, for an async tool that must not block its loop."""
    call_id: str
    idempotency_key: str
    """The same whenever this call runs again, and different for any other. Pass it downstream."""

    @property
    def state(self) -> State:
        return self.session.state


@dataclass(frozen=True, slots=True)
class _Options:
    name: str | None = None
    description: str | None = None
    idempotent: bool = False
    approval: Approval = False
    cache: int = 0


@overload
def tool(
    function: F,
    /,
    *,
    name: str | None = None,
    description: str | None = None,
    idempotent: bool = False,
    approval: Approval = False,
    cache: clock.Duration | None = None,
) -> F: ...
@overload
def tool(
    *,
    name: str | None = None,
    description: str | None = None,
    idempotent: bool = False,
    approval: Approval = False,
    cache: clock.Duration | None = None,
) -> Callable[[F], F]: ...
def tool(
    function: F | None = None,
    /,
    *,
    name: str | None = None,
    description: str | None = None,
    idempotent: bool = False,
    approval: Approval = False,
    cache: clock.Duration | None = None,
) -> F | Callable[[F], F]:
    """Say how an agent may run a function. It can still be called as before.

    `idempotent` lets it run again after a crash. `approval` is True, or a function that takes any
    of the tool's parameters by name and says whether this call needs it. `cache` is how long a
    result is reused for the same user and arguments, in seconds or as a timedelta.
    """
    if not isinstance(idempotent, bool):
        raise InputError("idempotent must be True or False.")
    if not isinstance(approval, bool) and (not callable(approval) or _is_async(approval)):
        raise InputError("approval must be True, False or a function that is not async.")
    lifetime = 0 if cache is None else clock.read_duration(cache, "cache")
    options = _Options(name, description, idempotent, approval, lifetime)

    def mark(function: F) -> F:
        _require_function(function)

        # A wrapper, so that one function can serve as two tools with different options.
        def call(*args: Any, **kwargs: Any) -> Any:
            return function(*args, **kwargs)

        async def call_async(*args: Any, **kwargs: Any) -> Any:
            return await function(*args, **kwargs)

        marked = wraps(function)(call_async if _is_async(function) else call)
        if not hasattr(function, "__name__"):
            marked.__name__ = ""
        setattr(marked, _OPTIONS, options)
        return cast(F, marked)

    return mark if function is None else mark(function)


class Tool:
    """A function, ready for an agent."""

    def __init__(self, function: Callable[..., Any]) -> None:
        _require_function(function)
        options: _Options = getattr(function, _OPTIONS, _Options())
        name = options.name or getattr(function, "__name__", "")
        if not isinstance(name, str) or not _NAME.fullmatch(name):
            raise InputError(
                f"{name!r:.80} will not do as a tool's name: providers take 1 to 64 ASCII letters, "
                "digits, _ and -. Give one with tool(function, name=…)."
            )
        self.name = name
        self.function = function
        self.is_async = _is_async(function)
        self.idempotent = options.idempotent
        self.cache = options.cache
        self.signature = Signature(function, name, ToolContext)
        description = options.description or self.signature.description or None
        self.definition = parts.Tool(name, description, self.signature.schema)
        origin = [getattr(function, part, "") for part in ("__module__", "__qualname__")]
        self.identity = fingerprint([name, origin, self.signature.schema])
        self._approval = options.approval
        self._approval_takes = self._predicate_parameters()

    def bind(self, arguments: dict[str, Any], context: ToolContext) -> dict[str, Any]:
        return self.signature.check(arguments) | dict.fromkeys(self.signature.injected, context)

    def needs_approval(self, bound: dict[str, Any]) -> bool:
        if isinstance(self._approval, bool):
            return self._approval
        try:
            return bool(self._approval(**{name: bound[name] for name in self._approval_takes}))
        except Exception:
            logger.exception("The approval predicate of %s failed, so a person is asked", self.name)
            return True

    def _predicate_parameters(self) -> list[str]:
        if isinstance(self._approval, bool):
            return []
        offered = [*self.signature.names, *self.signature.injected]
        predicate = inspect.signature(self._approval)
        takes_all = any(p.kind is p.VAR_KEYWORD for p in predicate.parameters.values())
        taken = [name for name in offered if takes_all or name in predicate.parameters]
        try:
            predicate.bind(**dict.fromkeys(taken))
        except TypeError as error:
            raise InputError(
                f"The approval predicate of {self.name} does not fit it: {error}. It takes any of "
                f"the tool's parameters by name: {', '.join(offered) or 'there are none'}."
            ) from None
        return taken


def result_text(value: object) -> str:
    """What the model reads. The tool has run by now, so no value may make this fail."""
    import pydantic_core

    if value is None or isinstance(value, str):
        return str.__str__(value or NO_OUTPUT)
    try:
        return pydantic_core.to_json(value, fallback=str).decode()
    except ValueError:
        return repr(value)


def _is_async(function: Callable[..., Any]) -> bool:
    return any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))


def _require_function(function: object) -> None:
    if not callable(function):
        raise InputError(f"A tool must be a function, not {type(function).__name__}.")
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise InputError(f"The tool {function!r:.80} is a generator. Return one result instead.")
