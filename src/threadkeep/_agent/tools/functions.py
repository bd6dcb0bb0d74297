"""Typed functions as tools."""

import inspect
import logging
import re
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import partial, wraps
from typing import TYPE_CHECKING, Any, TypeVar, cast, overload

from threadkeep._agent.tools.identity import freeze, held_values
from threadkeep._agent.tools.schemas import Signature
from threadkeep._agent.tools.touches import Touches
from threadkeep._api.aio import AsyncSession
from threadkeep._api.sessions.session import Session
from threadkeep._api.sessions.state import State
from threadkeep._errors import InputError, PermissionsError
from threadkeep._plain import fingerprint
from threadkeep._providers import parts
from threadkeep._storage import clock

if TYPE_CHECKING:
    from threadkeep._agent.subagents.delegation import Subagent

F = TypeVar("F", bound=Callable[..., Any])
Approval = bool | Callable[..., object]
Declaration = Touches | Callable[..., Touches]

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
        """The session's state, which the model never sees."""
        return self.session.state


@dataclass(frozen=True, slots=True)
class _Options:
    name: str | None = None
    description: str | None = None
    idempotent: bool = False
    approval: Approval = False
    cache: int = 0
    touches: Declaration | None = None
    subagent: "Subagent | None" = None


@overload
def tool(
    function: F,
    /,
    *,
    name: str | None = None,
    description: str | None = None,
    idempotent: bool | None = None,
    approval: Approval | None = None,
    cache: clock.Duration | None = None,
    touches: Declaration | None = None,
) -> F: ...
@overload
def tool(
    *,
    name: str | None = None,
    description: str | None = None,
    idempotent: bool | None = None,
    approval: Approval | None = None,
    cache: clock.Duration | None = None,
    touches: Declaration | None = None,
) -> Callable[[F], F]: ...
def tool(
    function: F | None = None,
    /,
    *,
    name: str | None = None,
    description: str | None = None,
    idempotent: bool | None = None,
    approval: Approval | None = None,
    cache: clock.Duration | None = None,
    touches: Declaration | None = None,
) -> F | Callable[[F], F]:
    """Say how an agent may run a function. It can still be called as before.

    `idempotent` lets it run again after a crash. `approval` is True, or a function that takes any
    of the tool's parameters by name and says whether this call needs it. `cache` is how long a
    result is reused for the same user and arguments, in seconds or as a timedelta. `touches` is
    a Touches, or a function like `approval` that gives one. A restricted session requires it.

    If `approval` raises, a person is asked. If `touches` raises, the call is refused.

    The cache keeps no errors or media, and without a user it stays within the session. It knows a
    tool by its name, its function, and what its closure, object or partial() held when it was
    marked. Give different names to tools that differ only in a global variable or an open file.

    If the function is a tool already, or a partial() of one, it keeps what is not given here.
    """
    if not isinstance(idempotent, bool | None):
        raise InputError("idempotent must be True or False.")
    if not isinstance(approval, bool | None) and (not callable(approval) or _is_async(approval)):
        raise InputError("approval must be True, False or a function that is not async.")
    if not isinstance(touches, Touches | None) and (not callable(touches) or _is_async(touches)):
        raise InputError("touches must be a threadkeep.Touches, or a function that is not async.")
    if not isinstance(description, str | None):
        raise InputError("A tool's description must be a string.")
    options: dict[str, Any] = {
        "name": name,
        "description": description,
        "idempotent": idempotent,
        "approval": approval,
        "cache": None if cache is None else clock.read_duration(cache, "cache"),
        "touches": touches,
    }
    given = {option: value for option, value in options.items() if value is not None}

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
        setattr(marked, _OPTIONS, replace(_options_of(function), **given))
        if _options_of(marked).cache:
            freeze(marked)
        return cast(F, marked)

    return mark if function is None else mark(function)


def delegating(marked: F, subagent: "Subagent") -> F:
    setattr(marked, _OPTIONS, replace(getattr(marked, _OPTIONS), subagent=subagent))
    return marked


class PreparedTool:
    """A function, ready for an agent."""

    def __init__(self, function: Callable[..., Any]) -> None:
        _require_function(function)
        options = _options_of(function)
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
        self.subagent = options.subagent
        self.signature = Signature(function, name, ToolContext)
        description = options.description or self.signature.description or None
        self.definition = parts.Tool(name, description, self.signature.schema)
        origin = [getattr(function, part, "") for part in ("__module__", "__qualname__")]
        held = held_values(function) if self.cache else []
        self.identity = fingerprint([name, origin, self.signature.schema, *held])
        self._approval = self._asking(options.approval, "approval predicate")
        self._touches = self._asking(options.touches, "touches function")

    def bind(self, arguments: dict[str, Any], context: ToolContext) -> dict[str, Any]:
        """Check a copy of the model's arguments, which a tool may edit, and add the context."""
        checked = self.signature.check(deepcopy(arguments))
        return checked | dict.fromkeys(self.signature.injected, context)

    def needs_approval(self, bound: dict[str, Any]) -> bool:
        try:
            return bool(self._approval(bound))
        except Exception:
            logger.exception("The approval predicate of %s failed, so a person is asked", self.name)
            return True

    def touches(self, bound: dict[str, Any]) -> Touches:
        """Return what this call touches. Raises PermissionsError if the tool does not say."""
        try:
            declared = self._touches(bound)
        except Exception as error:
            logger.exception("The touches function of %s failed, so it is refused", self.name)
            raise PermissionsError(f"what the call touches is not known: {error!r}") from error
        if not isinstance(declared, Touches):
            raise PermissionsError(f"the tool {self.name} does not declare what it touches")
        return declared

    def _asking(self, option: object, what: str) -> Callable[[dict[str, Any]], object]:
        """An option is a value, or a function that takes any of the tool's parameters by name."""
        if not callable(option):
            return lambda bound: option
        offered = [*self.signature.names, *self.signature.injected]
        signature = inspect.signature(option)
        takes_all = any(p.kind is p.VAR_KEYWORD for p in signature.parameters.values())
        taken = [name for name in offered if takes_all or name in signature.parameters]
        try:
            signature.bind(**dict.fromkeys(taken))
        except TypeError as error:
            raise InputError(
                f"The {what} of {self.name} does not fit it: {error}. It takes any of "
                f"the tool's parameters by name: {', '.join(offered) or 'there are none'}."
            ) from None
        return lambda bound: option(**{name: bound[name] for name in taken})


def _options_of(function: object) -> _Options:
    if isinstance(options := getattr(function, _OPTIONS, None), _Options):
        return options
    return _options_of(function.func) if isinstance(function, partial) else _Options()


def _is_async(function: Callable[..., Any]) -> bool:
    return any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))


def _require_function(function: object) -> None:
    if not callable(function):
        raise InputError(f"A tool must be a function, not {type(function).__name__}.")
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise InputError(f"The tool {function!r:.80} is a generator. Return one result instead.")
