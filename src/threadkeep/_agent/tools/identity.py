"""Tells apart two tools of one name, so that neither gets the other's cached results."""

import inspect
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from datetime import date, time, timedelta
from enum import Enum
from functools import partial
from itertools import islice
from numbers import Number
from pathlib import PurePath
from types import FunctionType
from uuid import UUID

_PLAIN = (str, bytes, Number, Enum, PurePath, UUID, date, time, timedelta, type(None))
_MOST_VALUES = 2_000
_FROZEN = "_threadkeep_held"


def freeze(function: Callable[..., object]) -> None:
    """Fix a tool's identity as it is now, since it may go on to change what it holds."""
    setattr(function, _FROZEN, (function, held_values(function)))


def held_values(function: Callable[..., object]) -> list[str]:
    """What a closure, a method's object or a partial() holds, the nearest first.

    No address is among them, so the same tool gives the same in another process.
    """
    found: list[str] = []
    seen: dict[int, object] = {}
    waiting: deque[object] = deque([function])
    while waiting and len(found) < _MOST_VALUES:
        value = waiting.popleft()
        if isinstance(value, _PLAIN):
            found.append(repr(value))
        elif inspect.isclass(value) or inspect.ismodule(value):
            found.append(value.__name__)
        elif id(value) not in seen:
            seen[id(value)] = value
            inner = list(islice(_inside(value), _MOST_VALUES))
            found.append(f"{type(value).__name__} of {len(inner)}")
            waiting += inner
    return found


def _inside(value: object) -> Iterable[object]:
    if isinstance(value, dict):
        return [part for pair in list(value.items())[:_MOST_VALUES] for part in pair]
    if isinstance(value, list | tuple):
        return value
    if isinstance(value, set | frozenset):
        return sorted(repr(one) for one in list(value) if isinstance(one, _PLAIN))
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if inspect.ismethod(value):
        return [value.__func__, value.__self__]
    if inspect.isfunction(value):
        return _captured(value)
    return _attributes(value).values()


def _captured(function: FunctionType) -> list[object]:
    owner, frozen = getattr(function, _FROZEN, (None, ()))
    if owner is function:  # wraps() copies the attribute to other functions
        return list(frozen)
    held: list[object] = [function.__qualname__, function.__defaults__, function.__kwdefaults__]
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # a variable that has no value yet
            held.append(cell.cell_contents)
    return held


def _attributes(value: object) -> Mapping[str, object]:
    """Its fields and slots. No property is run."""
    fields = dict(getattr(value, "__dict__", {}))
    for kind in type(value).__mro__:
        for name, slot in vars(kind).items():
            if inspect.ismemberdescriptor(slot) and not name.startswith("__"):
                with suppress(AttributeError):
                    fields[name] = slot.__get__(value)
    return fields
