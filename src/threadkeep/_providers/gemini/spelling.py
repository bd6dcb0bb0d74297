"""Gemini takes every field in two spellings: the wire's camelCase and the SDK's snake_case."""

import re
from functools import lru_cache
from typing import Any

from threadkeep._plain import Json


@lru_cache(maxsize=512)
def snake(name: str) -> str:
    return re.sub(r"(?<=[a-z])[A-Z]", lambda capital: f"_{capital[0].lower()}", name)


@lru_cache(maxsize=512)
def camel(name: str) -> str:
    return re.sub(r"(?<=[a-z])_([a-z])", lambda letter: letter[1].upper(), name)


def key_in(holder: Json, name: str) -> str:
    """How an object spells the field that the wire calls `name`."""
    return snake(name) if holder.get(name) is None and snake(name) in holder else name


def field(holder: object, name: str) -> Any:
    """The field that the wire calls `name`, of a dict or an SDK's object. None if it is absent."""
    if isinstance(holder, dict):
        return holder.get(key_in(holder, name))
    return getattr(holder, snake(name), None)


def on_the_wire(holder: Json) -> Json:
    """An object's own fields in the wire's spelling, without those that are null."""
    return {camel(key): value for key, value in holder.items() if value is not None}
