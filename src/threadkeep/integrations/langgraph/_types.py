"""The closed list of types that stored values may have, and how each is taken apart and built."""

import dataclasses
import ipaddress
import pathlib
import re
import typing
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from copy import copy
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from functools import partial
from typing import Any, NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

from langchain_core import agents, documents, messages, outputs, prompt_values
from langchain_core.messages import BaseMessage
from langgraph import types as graph_types
from langgraph.checkpoint.serde.types import _DeltaSnapshot
from langgraph.store.base import GetOp, Item, SearchItem
from pydantic import BaseModel, SecretBytes, SecretStr

from threadkeep import InputError
from threadkeep.integrations._langgraph_rows.borrowed import Json, pack, unpack
from threadkeep.integrations._langgraph_rows.trees import ATOMS


class Shape(NamedTuple):
    """`name` is stored. `state` gives simpler values, from which `build` makes the object again."""

    name: str
    kept_as: type  # what `state` gives
    state: Callable[[Any], Any]
    build: Callable[[Any], Any]
    required: frozenset[str] = frozenset()  # the keys without which a message cannot be built


def shape_of(kind: type, name: str) -> Shape | None:
    if issubclass(kind, BaseMessage):
        return _message_shape(kind, name)
    if issubclass(kind, BaseModel):
        return Shape(name, list, _model_state, lambda state: _build_model(kind, *state))
    if issubclass(kind, Enum):
        return Shape(name, object, lambda member: member.value, kind)
    if dataclasses.is_dataclass(kind):
        return Shape(name, dict, _dataclass_state, lambda state: _build_dataclass(kind, state))
    if issubclass(kind, tuple) and hasattr(kind, "_fields"):
        named: Any = kind
        return Shape(name, dict, named._asdict, lambda state: named(**state))
    return None


def allowed_shapes(allow: Iterable[type]) -> dict[type, Shape]:
    """The application's types, and those that their fields are declared to hold."""
    if not isinstance(allow, Iterable) or isinstance(allow, type | str):
        raise InputError("allow must be a list of classes, such as allow=[Order].")
    shapes: dict[type, Shape] = {}

    def add(kind: type) -> bool:
        if kind in shapes or kind in BUILT_IN:
            return True
        if (shape := shape_of(kind, f"{kind.__module__}.{kind.__qualname__}")) is None:
            return False
        shapes[kind] = shape
        for inner in _field_types(kind):
            add(inner)
        return True

    for kind in allow:
        if not isinstance(kind, type) or not add(kind):
            raise InputError(
                f"allow has {kind!r:.80}. It takes Pydantic models, dataclasses, enums and "
                "named tuples: the classes themselves."
            )
    return shapes


def _field_types(kind: type) -> Iterator[type]:
    hints: list[Any] = []
    if issubclass(kind, BaseModel):
        hints = [field.annotation for field in kind.model_fields.values()]
    else:
        with suppress(NameError, TypeError):  # then they have to be listed themselves
            hints = list(typing.get_type_hints(kind).values())
    while hints:
        hint = hints.pop()
        hints += typing.get_args(hint)
        if isinstance(hint, type):
            yield hint


def _message_shape(kind: type[BaseMessage], name: str) -> Shape:
    """Empty fields are left out, since there are many messages and each has several."""
    defaults = {
        field_name: field.get_default(call_default_factory=True, validated_data={})
        for field_name, field in kind.model_fields.items()
    }
    required = frozenset(key for key, field in kind.model_fields.items() if field.is_required())
    usual = {key: value for key, value in defaults.items() if key == "type" or not value}
    mutable = [(key, value) for key, value in defaults.items() if type(value) not in ATOMS]
    copiers = [(k, v.copy if type(v) in (dict, list) else partial(copy, v)) for k, v in mutable]
    has_private = bool(kind.__private_attributes__)

    def state(message: BaseMessage) -> Json:
        fields = {**message.__dict__, **(message.__pydantic_extra__ or {})}
        return {
            key: value
            for key, value in fields.items()
            if key not in usual or type(value) is not type(usual[key]) or value != usual[key]
        }

    def build(state: Json) -> BaseMessage:
        if not state.keys() >= required:
            raise ValueError(f"it lacks {', '.join(sorted(required - state.keys()))}")
        fields, extra = defaults | state, {}
        for key, fresh in copiers:
            if key not in state:
                fields[key] = fresh()
        if len(fields) > len(defaults):
            extra = {key: fields.pop(key) for key in state if key not in defaults}
        if has_private:
            return kind.model_construct(**fields, **extra)
        # Without validators, which would rewrite some fields, and many times faster.
        message = object.__new__(kind)
        _set(message, "__dict__", fields)
        _set_extra(message, extra)
        _set_given(message, set(state))
        _set_private(message, None)
        return message

    return Shape(name, dict, state, build, required)


_set = object.__setattr__
_set_extra, _set_given, _set_private = (
    vars(BaseModel)[f"__pydantic_{slot}__"].__set__ for slot in ("extra", "fields_set", "private")
)


def _model_state(model: BaseModel) -> list[Any]:
    declared = type(model).model_fields
    fields = {name: value for name, value in model.__dict__.items() if name in declared}
    unset = [name for name in fields if name not in model.model_fields_set]
    return [{**fields, **(model.__pydantic_extra__ or {})}, unset]


def _build_model(kind: Any, fields: Json, unset: list[str]) -> Any:
    return kind.model_construct(_fields_set=set(fields) - set(unset), **fields)


def _dataclass_state(value: Any) -> Json:
    names = (field.name for field in dataclasses.fields(value))
    return {name: getattr(value, name) for name in names if hasattr(value, name)}


def _build_dataclass(kind: Any, state: Json) -> Any:
    value = object.__new__(kind)
    for field in dataclasses.fields(kind):
        if field.name in state:
            _set(value, field.name, state[field.name])
        elif field.default is not dataclasses.MISSING:
            _set(value, field.name, field.default)
        elif field.default_factory is not dataclasses.MISSING:
            _set(value, field.name, field.default_factory())
    return value


def _slotted(kind: Any, *names: str) -> Shape:
    return Shape(
        kind.__name__,
        dict,
        lambda v: {name: getattr(v, name) for name in names},
        lambda s: kind(**s),
    )


def _build_fraction(ratio: list[int]) -> Fraction:
    numerator, denominator = ratio
    return Fraction(numerator, denominator)


def _array_state(array: Any) -> list[Any]:
    if array.dtype.hasobject or array.dtype.names:
        raise InputError("A NumPy array of objects or records cannot be stored. Use .tolist().")
    return [array.dtype.str, list(array.shape), array.tobytes()]


def _build_array(state: list[Any]) -> Any:
    import numpy

    return numpy.frombuffer(state[2], state[0]).reshape(state[1]).copy()


ARRAY = Shape("ndarray", list, _array_state, _build_array)
NUMPY_SCALAR = Shape("numpy", list, _array_state, lambda state: _build_array(state)[()])
PAIRS = Shape("dict", list, lambda value: [list(pair) for pair in value.items()], dict)
_SCALAR = Shape("scalar", bytes, lambda value: pack(value, inline=True).data, unpack)
_ITEM_FIELDS = ("value", "key", "namespace", "created_at", "updated_at")


def _built_in() -> dict[type, Shape]:
    shapes: dict[type, Shape] = {
        OrderedDict: Shape("OrderedDict", list, PAIRS.state, OrderedDict),
        bytearray: Shape("bytearray", bytes, bytes, bytearray),
        complex: Shape("complex", list, lambda v: [v.real, v.imag], lambda s: complex(*s)),
        Fraction: Shape("Fraction", list, lambda v: [*v.as_integer_ratio()], _build_fraction),
        deque: Shape("deque", list, lambda v: [list(v), v.maxlen], lambda s: deque(*s)),
        timezone: Shape(
            "timezone", list, lambda v: list(v.__getinitargs__()), lambda s: timezone(*s)
        ),
        ZoneInfo: Shape("ZoneInfo", str, lambda zone: zone.key, ZoneInfo),
        re.Pattern: Shape(
            "Pattern", list, lambda v: [v.pattern, v.flags], lambda s: re.compile(*s)
        ),
        type(pathlib.Path()): Shape("Path", str, str, pathlib.Path),
        SecretStr: Shape("SecretStr", str, SecretStr.get_secret_value, SecretStr),
        SecretBytes: Shape("SecretBytes", bytes, SecretBytes.get_secret_value, SecretBytes),
        graph_types.Send: _slotted(graph_types.Send, "node", "arg", "timeout"),
        Item: _slotted(Item, *_ITEM_FIELDS),
        SearchItem: _slotted(SearchItem, *_ITEM_FIELDS, "score"),
    }
    kind: Any
    for kind in (tuple, set, frozenset):
        shapes[kind] = Shape(kind.__name__, list, list, kind)
    for kind in (datetime, date, time, timedelta, Decimal, UUID):
        shapes[kind] = _SCALAR
    addresses = (f"IPv{v}{part}" for v in "46" for part in ("Address", "Interface", "Network"))
    written_out = (pathlib.PurePosixPath, pathlib.PureWindowsPath)
    for kind in (*written_out, *(getattr(ipaddress, name) for name in addresses)):
        shapes[kind] = Shape(kind.__name__, str, str, kind)
    for kind in (
        *(getattr(messages, name) for name in messages.__all__),
        *(agents.AgentAction, agents.AgentActionMessageLog, agents.AgentFinish, agents.AgentStep),
        *(outputs.Generation, outputs.ChatGeneration, outputs.ChatResult, outputs.LLMResult),
        *(prompt_values.StringPromptValue, prompt_values.ChatPromptValue, documents.Document),
        *(graph_types.Command, graph_types.Interrupt, graph_types.Overwrite, _DeltaSnapshot),
        *(graph_types.TimeoutPolicy, graph_types.StateSnapshot, graph_types.PregelTask, GetOp),
    ):
        if isinstance(kind, type) and (shape := shape_of(kind, kind.__name__.lstrip("_"))):
            shapes[kind] = shape
    return shapes


BUILT_IN = _built_in()
