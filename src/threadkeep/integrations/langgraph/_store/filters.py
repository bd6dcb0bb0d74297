"""Which items a filter lets through, and which namespaces a pattern matches."""

import operator
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from threadkeep import InputError

Test = Callable[[Any], bool]
USER = "{user}"

_ORDERINGS = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}
_OPERATORS = {"$eq": operator.eq, "$ne": operator.ne, **_ORDERINGS}


def to_test(filter: Mapping[str, Any] | None) -> Test:
    """Raises InputError for an unknown operator, whether or not any item would meet it."""
    if filter is not None and not isinstance(filter, Mapping):
        raise InputError("filter must be a dict, such as {'year': {'$gte': 2020}}.")
    return _fields(filter or {})


def _fields(wanted: Mapping[str, Any]) -> Test:
    tests = {name: _test(member) for name, member in wanted.items()}
    return lambda value: (
        isinstance(value, dict) and all(test(value.get(name)) for name, test in tests.items())
    )


def _test(wanted: Any) -> Test:
    if isinstance(wanted, dict):
        if not any(str(name).startswith("$") for name in wanted):
            return _fields(wanted)
        if unknown := [name for name in wanted if name not in _OPERATORS]:
            raise InputError(
                f"Unsupported operator {unknown[0]!r:.40} in the filter. "
                f"Use {', '.join(_OPERATORS)}."
            )
        return lambda value: all(_holds(value, *condition) for condition in wanted.items())
    if isinstance(wanted, list | tuple):
        tests = [*map(_test, wanted)]
        return lambda value: (
            isinstance(value, list | tuple)
            and len(value) == len(tests)
            and all(test(member) for test, member in zip(tests, value, strict=True))
        )
    return lambda value: _holds(value, "$eq", wanted)


def _holds(value: Any, name: str, other: Any) -> bool:
    """Numbers in text compare as numbers. What cannot be compared does not match."""
    if name in _ORDERINGS and (isinstance(value, str) or isinstance(other, str)):
        with suppress(TypeError, ValueError, OverflowError):
            value, other = float(value), float(other)
    try:
        return bool(_OPERATORS[name](value, other))
    except (TypeError, ValueError, ArithmeticError):  # such as an array, or a Decimal's NaN
        return False


def starts_with(namespace: Sequence[str], pattern: Sequence[str]) -> bool:
    return len(namespace) >= len(pattern) and _agree(namespace, pattern, ("*",))


def _agree(namespace: Sequence[str], pattern: Sequence[str], wild: Sequence[str]) -> bool:
    pairs = zip(namespace, pattern, strict=False)
    return all(wanted in (label, *wild) for label, wanted in pairs)


def user_named(label: str) -> str:
    """LangGraph allows no period in a label, so one in a user's id is written as %2E."""
    return label.replace("%2E", ".")


class Ties:
    """Namespace prefixes in which one label names the user. The first that matches decides."""

    def __init__(self, patterns: Sequence[Sequence[str]]) -> None:
        self._patterns = [*map(_require_pattern, patterns)]

    def label_of(self, namespace: Sequence[str]) -> str | None:
        """The label that names the namespace's user, if it has one."""
        for pattern in self._reaching(namespace):
            if len(pattern) <= len(namespace):
                return namespace[pattern.index(USER)]
        return None

    def labels_below(self, prefix: Sequence[str]) -> list[str] | None:
        """Return the users' labels that may follow this prefix, or None if any user's may."""
        places = [pattern.index(USER) for pattern in self._reaching(prefix)]
        if any(place >= len(prefix) for place in places):
            return None
        return [*dict.fromkeys(prefix[place] for place in places)]

    def _reaching(self, prefix: Sequence[str]) -> list[tuple[str, ...]]:
        return [pattern for pattern in self._patterns if _agree(prefix, pattern, ("*", USER))]


def _require_pattern(pattern: object) -> tuple[str, ...]:
    labels = tuple(pattern) if isinstance(pattern, tuple | list) else ()
    if labels.count(USER) != 1 or not all(isinstance(label, str) and label for label in labels):
        raise InputError(
            f"user_namespaces holds {pattern!r:.60}. Give a list of namespaces with one "
            f"{USER!r} label each, such as [('memories', {USER!r})]."
        )
    return labels
