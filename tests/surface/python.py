"""Finds the public Python names, as a caller meets them."""

import dataclasses
import importlib
import inspect
import re
import sys
import typing
from functools import cached_property

import threadkeep as tk

MODULES = [
    "threadkeep",
    "threadkeep.backends",
    "threadkeep.integrations.adapter",
    "threadkeep.integrations.adapter.messages",
    "threadkeep.integrations.langgraph",
    "threadkeep.integrations.strands",
    "threadkeep.integrations.openai_agents",
    "threadkeep.integrations.pydantic_ai",
    "threadkeep.testing",
    "threadkeep.testing.contract",
]
# Left out of `__all__`, so that `import *` works without their drivers.
ON_REQUEST = {"threadkeep.backends": ["DynamoDBBackend", "PostgresBackend"]}
PROTOCOLS = {"__enter__", "__aenter__", "__await__", "__call__", "__getitem__", "__iter__"}


def exported(module_name):
    module = importlib.import_module(module_name)
    names = {*module.__all__, *ON_REQUEST.get(module_name, ())}
    return {name: getattr(module, name) for name in sorted(names)}


def is_ours(thing):
    return (getattr(thing, "__module__", None) or "").partition(".")[0] == tk.__name__


def fields(cls):
    """The attributes that a class declares or assigns, in order."""
    declared = []
    for base in filter(is_ours, reversed(cls.__mro__)):
        declared += inspect.get_annotations(base)
        declared += re.findall(r"\bself\.(\w+)(?:: .+)? = ", inspect.getsource(base))
    return [name for name in dict.fromkeys(declared) if not name.startswith("_")]


def records_in(cls):
    """The records that a class's fields hold and that are not exported, by the way to each."""
    annotations = {}
    for base in filter(is_ours, reversed(cls.__mro__)):
        module = vars(sys.modules[base.__module__])
        for name, annotation in inspect.get_annotations(base).items():
            annotations[name] = [module.get(word) for word in re.findall(r"\w+", str(annotation))]
            annotations[name] += _classes_in(annotation)
    for name in fields(cls):
        for inner in dict.fromkeys(filter(_is_unnamed_record, annotations.get(name, ()))):
            yield name, inner
            yield from ((f"{name}.{way}", deeper) for way, deeper in records_in(inner))


def _classes_in(annotation):
    inner = typing.get_args(annotation)
    return [found for one in inner for found in _classes_in(one)] if inner else [annotation]


def _is_unnamed_record(thing):
    is_record = dataclasses.is_dataclass(thing) or hasattr(thing, "__struct_fields__")
    return is_record and is_ours(thing) and not any(thing in exported(m).values() for m in MODULES)


def members(cls):
    """Its methods and properties, without those that another library's base class brings."""
    found = {}
    for base in filter(is_ours, reversed(cls.__mro__)):
        for name, member in vars(base).items():
            if name.startswith(("_", "test_")) and name not in PROTOCOLS:
                continue
            if isinstance(member, property | cached_property):
                found[name] = member
            elif inspect.isroutine(member):
                found[name] = getattr(cls, name)
    return found


def parameters(function):
    found = inspect.signature(function).parameters.values()
    return [one for one in found if one.name != "self" and not one.name.startswith("_")]


def default_of(parameter):
    """Spelled alike on every Python and in every run."""
    value = parameter.default
    if isinstance(value, str):
        return f'"{value}"' if value.isprintable() and '"' not in value else repr(value)
    if isinstance(value, tuple):
        return repr(value).replace("'", '"')
    if isinstance(value, type):
        return value.__name__
    return repr(value) if value is None or isinstance(value, int | float | bytes) else "..."


def is_made_by_callers(cls):
    """False for what callers only receive or catch. Such a class's constructor is private."""
    if issubclass(cls, Exception) or cls.__name__ in ONLY_RECEIVED:
        return False
    if cls.__module__.startswith(("threadkeep.testing", "threadkeep.integrations")):
        return cls.__init__ is not object.__init__
    if cls.__module__.startswith("threadkeep._storage"):
        return dataclasses.is_dataclass(cls) or not getattr(cls, "_is_protocol", False)
    return cls.__name__ in MADE_BY_CALLERS


ONLY_RECEIVED = {"BuiltRequest", "GuardedCall", "Outgoing", "Received", "TurnWriter"}
MADE_BY_CALLERS = {
    "Agent",
    "Candidate",
    "Condition",
    "Filter",
    "Learning",
    "Model",
    "ModelProfile",
    "Permissions",
    "Policy",
    "Prices",
    "ProviderReduction",
    "Reading",
    "Touches",
    "Usage",
}
