"""Reads fields of a provider's JSON, and says where a malformed one is."""

from collections.abc import Callable
from typing import Any, TypeVar

from threadkeep._plain import Json, Refusal
from threadkeep._providers.parts import Part, Role

T = TypeVar("T")

_TYPE_NAMES = {
    str: "a string",
    dict: "an object",
    list: "a list",
    bytes: "bytes",
    type(None): "null",
}


def member(holder: Json, key: str, *kinds: type) -> Any:
    """The value at `key`, which has to be of one of these types. NoneType makes it optional."""
    value = holder.get(key)
    if type(value) in kinds:
        return value
    wanted = " or ".join(_TYPE_NAMES[kind] for kind in kinds if kind is not type(None))
    found = "is missing" if key not in holder else f"is {describe(value)}"
    raise Refusal(f"{found}. It must be {wanted}.", key)


def optional(holder: Json, key: str, *kinds: type) -> Any:
    return member(holder, key, *kinds, type(None))


def inside(holder: Json, key: str, read: Callable[[Json], T]) -> T:
    value = member(holder, key, dict)
    try:
        return read(value)
    except Refusal as refusal:
        raise refusal.within(key) from None


def each(holder: Json, key: str, read: Callable[[Json], T]) -> list[T]:
    """Read every object in the list at `key`."""
    found = []
    for index, value in enumerate(member(holder, key, list)):
        try:
            if type(value) is not dict:
                raise Refusal(f"is {describe(value)}. It must be an object.")
            found.append(read(value))
        except Refusal as refusal:
            raise refusal.within(key, index) from None
    return found


def read_role(item: Json, roles: dict[str, Role]) -> Role:
    role = member(item, "role", str)
    if role not in roles:
        raise Refusal(f"is {role!r:.40}. It must be one of {', '.join(roles)}.", "role")
    return roles[role]


def describe(value: object) -> str:
    return _TYPE_NAMES.get(type(value)) or f"{value!r:.40}"


def count(holder: object, *path: str) -> int:
    """A figure from a usage report, which servers fill in unevenly. 0 where there is none."""
    for key in path:
        holder = holder.get(key) if isinstance(holder, dict) else None
    return holder if type(holder) is int and 0 < holder < 2**40 else 0


def text_at(holder: object, key: str) -> str | None:
    value = holder.get(key) if isinstance(holder, dict) else None
    return value if isinstance(value, str) else None


def seal_at(holder: object, key: str) -> str | None:
    """The signature at `key`, or None if it is blank. A stream that broke off leaves it empty."""
    seal = text_at(holder, key)
    return seal if seal and not seal.isspace() else None


def without(block: Json, *keys: str) -> Json:
    return {key: value for key, value in block.items() if key not in keys}


def has_block(item: Json, test: Callable[[Json], bool]) -> bool:
    content = item.get("content")
    return type(content) is list and any(type(b) is dict and test(b) for b in content)


def raw_of(part: Part) -> Json:
    """The block that a part was read from, for the parts that cannot be written from fields."""
    assert part.raw is not None, f"{type(part).__name__} cannot cross formats"
    return part.raw


def merged(first: Json, second: Json) -> Json:
    """`second` wins, but an object that both have, such as `output_config`, keeps both's keys."""
    both = {**first, **second}
    for key in first.keys() & second.keys():
        if isinstance(first[key], dict) and isinstance(second[key], dict):
            both[key] = {**first[key], **second[key]}
    return both


def listed(names: Any) -> list[str]:
    """One name, several or none, as a list."""
    return [names] if isinstance(names, str) else list(names or ())


def as_list(value: object) -> list[Any]:
    """A list in a report that was never checked. Empty if something else stands in its place."""
    return value if isinstance(value, list) else []
