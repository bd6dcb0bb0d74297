"""Reads a packet as people pass it on: wrapped, retyped, or through a tool that respells it."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from itertools import islice
from typing import Any

from msgspec import inspect as shapes

from threadkeep._parsing.json_text import MOST_WRAPPERS, Node, only_value

_NUMBER = re.compile(r"-?\d{1,18}(\.\d{1,18})?", re.ASCII)
_DIGEST_FIELD = "sha256"
_shape_of = cache(shapes.type_info)


def find_packet(data: str | bytes, name: str, kind: type) -> tuple[Node, Any]:
    """Where the one packet in a text stands, and its value as the struct `kind` spells it."""
    top = only_value(data, name)
    node, *others = list(islice(_packets_in(top), 2)) or [top]
    if others:
        raise others[0].error("is a second packet. Keep one to a file.")
    return node, _respelled(node, _shape_of(kind))


def _packets_in(node: Node) -> Iterator[Node]:
    if type(node.value) is dict and "lineage" in map(_bare, node.value):
        yield node
    elif type(node.value) in (dict, list) and len(node.path) < MOST_WRAPPERS:
        for child in node.children():
            yield from _packets_in(child)


def _respelled(node: Node, shape: shapes.Type) -> Any:
    """With the format's own names and numbers in their one spelling. Texts and state stay."""
    value = node.value
    match shape:
        case shapes.Metadata():
            return _respelled(node, shape.type)
        case shapes.UnionType():  # an optional value, or a number of either kind
            is_exact = len(shape.types) > 1 and isinstance(shape.types[1], shapes.FloatType)
            return _number(value) if is_exact else _respelled(node, shape.types[0])
        case shapes.StructType() | shapes.DataclassType() if type(value) is dict:
            return _record(node, {_bare(field.name): field for field in shape.fields})
        case shapes.VarTupleType() if type(value) is list:
            return [_respelled(child, shape.item_type) for child in node.children()]
        case shapes.DictType() if type(value) is dict:
            return {key: _respelled(node.child(key), shape.value_type) for key in value}
        case shapes.TupleType() if type(value) is list:
            return list(map(_whole, value))
        case shapes.IntType():
            return _whole(value)
        case shapes.LiteralType():
            word = _bare(str(_whole(value)))
            return next((one for one in shape.values if _bare(str(one)) == word), _whole(value))
    return value


def _record(node: Node, fields: dict[str, shapes.Field]) -> dict[str, Any]:
    record: dict[str, Any] = {}
    for key, value in node.value.items():
        field = fields.get(_bare(key))
        name = field.name if field else key
        if name in record:
            raise node.child(key).error("is given twice, in two spellings. Keep one.")
        if name == _DIGEST_FIELD and type(value) is str:
            value = value.lower()
        elif field:
            value = _respelled(node.child(key), field.type)
        record[name] = value
    return record


def _bare(name: str) -> str:
    """The same for next_action, nextAction and "Next Action"."""
    return name.lower().replace("_", "").replace(" ", "")


def _number(value: Any) -> Any:
    if type(value) is str and (number := _NUMBER.fullmatch(value.strip())):
        return float(value) if number[1] else int(value)
    return value


def _whole(value: Any) -> Any:
    number = _number(value)
    return int(number) if type(number) is float and number.is_integer() else number


def blamed(node: Node, message: str) -> Node:
    """The value that a message points at, as in "at `$.decisions[1].by`"."""
    path = re.search(r"`\$([\w.\[\]]*)`", message)
    with suppress(LookupError, TypeError, AttributeError):
        for name, index in re.findall(r"\.(\w+)|\[(\d+)\]", path[1] if path else ""):
            keys = {_bare(key): key for key in node.value} if name else {}
            node = node.child(keys[_bare(name)] if name else int(index))
    return node
