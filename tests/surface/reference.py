"""Writes the reference page from the signatures and docstrings."""

import inspect
import re
from pathlib import Path

from tests.surface import python

PAGE = Path(__file__).parents[2] / "docs" / "reference.md"
OPENING = """\
# Reference

Every public Python name, from the docstrings; `make surface` writes this page. Whatever is not
here is private. The package is typed, so your editor has the types. Commands are in
[Command](command.md) and `threadkeep --help`, and routes in [Server](server.md) and at `/docs`.

A class that is shown without arguments is one that you receive, so its constructor is private.
`AsyncStore`, `AsyncSession`, `AsyncMemory`, `AsyncState` and `AsyncLease` have the methods of the
plain classes, awaited. Only their differences are shown.
"""


def page():
    parts = [OPENING]
    for module in python.MODULES:
        things = python.exported(module)
        errors = {name: one for name, one in things.items() if _is_error(one)}
        parts.append(f"## {module}\n")
        for name, thing in sorted(things.items(), key=lambda item: _rank(*item)):
            if name not in errors:
                parts.append(_entry(name, thing, things.get(name.removeprefix("Async"))))
        if errors:
            parts.append(_errors(errors))
    return "\n".join(parts)


def _rank(name, thing):
    first = ["open", "open_async", "Store", "Session", "State", "Memory", "Policy", "Agent"]
    return first.index(name) if name in first else len(first), name.startswith("Async"), name


def _is_error(thing):
    return inspect.isclass(thing) and issubclass(thing, Exception)


def _entry(name, thing, plain):
    lines = [f"### {name}\n"]
    if not inspect.isclass(thing):
        described = (
            f"`{_call(name, thing)}`\n\n{_text(thing)}" if callable(thing) else "See `Backend`."
        )
        return f"{lines[0]}\n{described}\n"
    made = python.is_made_by_callers(thing)
    if made:
        lines.append(f"`{_call(name, thing)}`\n")
    if text := _text(thing):
        lines.append(f"{text}\n")
    notes = _field_notes(thing)
    fields = python.fields(thing)
    arguments = {one.name for one in python.parameters(thing)} if made else ()
    if others := [f"`{field}`" for field in fields if field not in arguments]:
        lines.append(f"Fields: {', '.join(others)}.\n")
    rows = [f"- `{field}`: {notes[field]}" for field in fields if field in notes]
    ways = {}
    for way, record in python.records_in(thing):
        ways.setdefault(record, []).append(f"`{way}`")
    for record, found in ways.items():
        inner = ", ".join(f"`{field}`" for field in python.fields(record))
        rows.append(f"- In {', '.join(found)}: {inner}.")
    shared = {} if plain in (thing, None) else python.members(plain)
    for member_name, member in python.members(thing).items():
        if member_name in python.PROTOCOLS or callable(shared.get(member_name)):
            continue
        shown = _call(member_name, member) if callable(member) else member_name
        if text := _text(member):
            rows.append(f"- `{shown}`: {text}")
        elif not made or not _overrides_another_library(thing, member_name):
            rows.append(f"- `{shown}`")
    return "\n".join([*lines, *rows, *([""] if rows else [])])


def _overrides_another_library(cls, name):
    return any(name in vars(base) for base in cls.__mro__ if not python.is_ours(base))


def _errors(errors):
    rows = ["### Errors\n", "| Error | Is a | Means |", "|---|---|---|"]
    for name, error in errors.items():
        bases = ", ".join(base.__name__ for base in error.__bases__)
        rows.append(f"| `{name}` | {bases} | {_text(error)} |")
    return "\n".join([*rows, ""])


def _call(name, function):
    shown, starred = [], False
    for one in python.parameters(function):
        if one.kind is one.KEYWORD_ONLY and not starred:
            shown.append("*")
        starred |= one.kind in (one.KEYWORD_ONLY, one.VAR_POSITIONAL)
        stars = {one.VAR_POSITIONAL: "*", one.VAR_KEYWORD: "**"}.get(one.kind, "")
        default = "" if one.default is one.empty else f"={python.default_of(one)}"
        shown.append(f"{stars}{one.name}{default}")
    return f"{name}({', '.join(shown)})"


def _text(thing):
    """Its own docstring on one line: not an inherited one, nor one that dataclasses made up."""
    text = vars(thing).get("__doc__") if inspect.isclass(thing) else thing.__doc__
    if not text or (inspect.isclass(thing) and text.startswith(f"{thing.__name__}(")):
        return ""
    return " ".join(re.split(r"\n\s*Args:", text)[0].split())


def _field_notes(cls):
    """The docstrings that follow attributes, which Python does not keep."""
    noted = re.compile(r'^    (\w+): [^\n]*\n    """(.*?)"""', re.MULTILINE | re.DOTALL)
    sources = [inspect.getsource(base) for base in cls.__mro__ if python.is_ours(base)]
    return {name: " ".join(text.split()) for name, text in noted.findall("\n".join(sources))}
