"""Splits the request behind one reply into parts, and compares it with the request before."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from difflib import SequenceMatcher, unified_diff
from functools import cached_property
from typing import Any

from threadkeep import Context, InputError, Session
from threadkeep._context.inputs import listed_tools
from threadkeep._messages.record import to_record
from threadkeep._plain import Json
from threadkeep._providers.base import Format
from threadkeep._providers.fields import without
from threadkeep._providers.registry import format_named
from threadkeep._server.inspector.blocks import block, blocks_of, pretty

_TOOLS = ("tools", "toolConfig")
_SYSTEM = ("system", "instructions")
_LONGEST_DIFF = 2_000  # lines a side; comparing takes quadratic time at worst


@dataclass(frozen=True)
class _Part:
    """One tool, block of the system prompt, message or other field of a request."""

    section: str
    value: Any
    format: Format

    @cached_property
    def bare(self) -> str:
        """The part without its cache markers, which move with every turn and are not cached."""
        return pretty(_unmarked(self.value, self.format.marker))

    def shown(self, status: str, diff: str | None = None) -> Json:
        exact = pretty(self.value)
        label, blocks = self._read()
        return {
            "section": self.section,
            "label": label,
            "status": status,
            "marked": f'"{self.format.marker}": ' in exact,
            "blocks": blocks,
            "json": exact,
            "diff": diff,
        }

    def _read(self) -> tuple[str, list[Json]]:
        value = self.value
        if self.section in _TOOLS and isinstance(value, dict):
            if tool := self.format.read_tool(value):
                return "tool", [block("text", f"{tool.name}: {tool.description or ''}")]
        elif self.section == self.format.messages_key:
            try:
                message = to_record(value, "message", self.format, logged=True).message
            except InputError:  # an item that is valid only beside its neighbours
                return "item", []
            role = "tool" if message.results and not message.text else message.role
            return role, blocks_of(message.parts)
        text = value.get("text") if isinstance(value, dict) else value
        label = "system" if self.section in _SYSTEM else self.section
        return label, [block("text", text)] if isinstance(text, str) else []


def describe(session: Session, seq: int, before: int | None) -> Json | None:
    """The request behind the reply at `seq`, against that behind the reply at `before`.

    It gives None if no request had been built by then.
    """
    if not 1 <= seq <= session.head:
        raise InputError(f"The session has no entry {seq}. Choose a turn of the chart.")
    try:
        built = _rebuild(session, seq)
    except _PrunedError:
        return {"pruned": True}
    if built is None:
        return None
    context, format = built
    earlier = None
    with suppress(_PrunedError):
        # A comparison with something that was never sent would show changes that never were.
        if before and (was := _rebuild(session, before)) and was[0].explain().as_sent != "differs":
            earlier = _split(was[0].request, was[1])
    explanation = context.explain()
    if explanation.as_sent == "differs":
        earlier = None
    return {
        "format": format.name,
        "explanation": explanation,
        "compared": earlier is not None,
        "parts": list(_compare(earlier or [], _split(context.request, format))),
        "json": pretty(context.request),
    }


class _PrunedError(Exception):
    pass


def _rebuild(session: Session, reply: int) -> tuple[Context, Format] | None:
    if reply <= (pruned_before := session.info().pruned_before) and pruned_before > 1:
        raise _PrunedError
    head = session.head_behind(reply)
    inputs = [entry for entry in session.entries(kinds=["inputs"]) if entry.seq <= head]
    return (session.context(at=head), format_named(inputs[-1].data["format"])) if inputs else None


def _split(request: Json, format: Format) -> list[_Part]:
    if "config" in request:  # it holds the tools and the system prompt
        system, tools = format.system_texts(request), format.tools_in(request) or []
        tools = [single for tool in tools for single in format.split_tool(tool)]
        request = {"tools": tools, "system": system, **without(request, "config")}
    parts, prefix = [], (*_TOOLS, *_SYSTEM, format.messages_key)
    for section in dict.fromkeys([*(key for key in prefix if key in request), *request]):
        value = request[section]
        members = listed_tools(value) if section == "toolConfig" else value
        listed = members if isinstance(members, list) and section in prefix else [members]
        parts += [_Part(section, member, format) for member in listed]
    return parts


def _unmarked(value: Any, marker: str | None) -> Any:
    if isinstance(value, list):
        return [bare for one in value if (bare := _unmarked(one, marker)) != {} or one == {}]
    if not isinstance(value, dict):
        return value
    kept = {key: member for key, member in value.items() if key != marker}
    if isinstance(content := kept.get("content"), list):
        content = kept["content"] = _unmarked(content, marker)
        # A string has to become a block to carry a marker.
        if len(content) == 1 and isinstance(content[0], dict):
            only = content[0]
            kept["content"] = only["text"] if only.keys() == {"type", "text"} else content
    return kept


def _compare(before: list[_Part], after: list[_Part]) -> Iterator[Json]:
    old_keys, new_keys = ([(p.section, p.bare) for p in side] for side in (before, after))
    # The usual case is a shared start, which is quick to find.
    pairs = enumerate(zip(old_keys, new_keys, strict=False))
    held = next((i for i, (was, now) in pairs if was != now), min(len(before), len(after)))
    yield from (part.shown("same") for part in after[:held])
    before, after = before[held:], after[held:]
    matcher = SequenceMatcher(None, old_keys[held:], new_keys[held:])
    for action, old_from, old_to, new_from, new_to in matcher.get_opcodes():
        old, new = before[old_from:old_to], after[new_from:new_to]
        if action == "equal":
            yield from (part.shown("same") for part in new)
        elif [part.section for part in old] == [part.section for part in new]:
            for was, now in zip(old, new, strict=True):
                yield now.shown("same") if was.bare == now.bare else _changed(was, now)
        else:
            yield from (part.shown("removed") for part in old)
            yield from (part.shown("added") for part in new)


def _changed(was: _Part, now: _Part) -> Json:
    # Split at escaped line ends too, so that a long prompt shows only the line that changed.
    old, new = (part.bare.replace("\\n", "\\n\n").split("\n") for part in (was, now))
    if max(len(old), len(new)) > _LONGEST_DIFF:
        return now.shown("changed")
    return now.shown("changed", "\n".join(list(unified_diff(old, new, n=1, lineterm=""))[2:]))
