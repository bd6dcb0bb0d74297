"""Gives each opening of a client's history a digest, by which its session is found.

A digest covers all that the model would read, so equal digests mean the same conversation. It
leaves out what clients change without meaning anything by it: cache markers, how a reply is split
into blocks or messages, the spelling of a call's arguments, thinking, and fields about a message.
"""

import hashlib
import json
import marshal
import threading
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from threadkeep._plain import Json
from threadkeep._providers.base import Format
from threadkeep._providers.parts import (
    Call,
    Compaction,
    Media,
    Message,
    Opaque,
    Part,
    Result,
    Text,
    Thinking,
    to_base64,
)
from threadkeep._providers.registry import MARKERS
from threadkeep._providers.wire import Wire

DIGEST_BYTES = 20
_MOST_RECENT = 256
_UNSETTLED = 3  # the last steps, whose cache markers the next request moves

Traits = tuple[list[bytes], list[bytes]]
"""Digests of a reply's thinking, and of its calls' optional ids. An echo may lack either."""


@dataclass(slots=True)
class Step:
    """A message on the user's side, or a whole reply, with the digest of the history up to it."""

    items: list[Json]
    digest: bytes
    is_reply: bool
    traits: Traits

    def logged(self, wire: Wire) -> list[Json]:
        return wire.joined(self.items) if self.is_reply and len(self.items) > 1 else self.items


def digest(*values: object) -> bytes:
    """Hash strings, bytes, numbers and tuples of them, the same in every version of Python."""
    return hashlib.sha256(ascii(values).encode()).digest()[:DIGEST_BYTES]


def steps_of(wire: Wire, items: Iterable[Json], start: bytes) -> list[Step]:
    """Read a history that follows the digest `start`. Raises Refusal if a message is malformed."""
    format, steps = wire.format, []
    read = ((item, format.read(item)) for item in items)
    for is_reply, run in groupby(read, key=lambda pair: pair[1].role == "assistant"):
        if is_reply:
            given, messages = zip(*run, strict=True)
            parts = [part for message in messages for part in message.parts]
            start = digest(start, _reply(format, parts))
            steps.append(Step(list(given), start, True, _traits(format, parts)))
            continue
        for item, message in run:
            start = digest(start, _said(message))
            steps.append(Step([item], start, False, ([], [])))
    return steps


class RecentHistories:
    """Spares reading the opening of a history on every turn. It keeps digests, and no text."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._openings: dict[bytes, list[tuple[int, bytes, bool, Traits]]] = {}

    def steps_of(self, wire: Wire, items: list[Json], start: bytes) -> list[Step]:
        running, keys = hashlib.sha256(start), []
        for item in items:
            running.update(marshal.dumps(item, 2))  # the last version that ignores identity
            keys.append(running.digest())
        with self._lock:
            found = (self._openings.pop(key) for key in reversed(keys) if key in self._openings)
            known = next(found, [])
        steps, at = [], 0
        for count, reached, is_reply, traits in known:
            steps.append(Step(items[at : at + count], reached, is_reply, traits))
            at += count
        steps += steps_of(wire, items[at:], steps[-1].digest if steps else start)
        settled = steps[:-_UNSETTLED]
        while settled and settled[-1].is_reply:  # more of it may follow in another history
            settled.pop()
        if settled:
            unsettled = sum(len(one.items) for one in steps[len(settled) :])
            added = settled[len(known) :]
            opening = known[: len(settled)]
            opening += [(len(one.items), one.digest, one.is_reply, one.traits) for one in added]
            with self._lock:
                self._openings[keys[-1 - unsettled]] = opening
                if len(self._openings) > _MOST_RECENT:
                    del self._openings[next(iter(self._openings))]
        return steps


def echoes_of(
    wire: Wire, body: Json, logged: list[Json], start: bytes
) -> tuple[list[bytes], Traits]:
    """The digest of the history with a reply, in each form that a client may hand it back.

    `logged` ends with the response, after any of the client's own messages that it went on from.
    """
    *prefill, response = logged
    format, items = wire.format, wire.format.items_of(response)
    forms = [
        [part for item in (*prefill, *form) for part in format.read(item).parts]
        for form in (items, *wire.echoes(body, items))
    ]
    forms.append([part for part in forms[0] if not isinstance(part, Opaque)])
    digests = dict.fromkeys(digest(start, _reply(format, parts)) for parts in forms)
    return list(digests), _traits(format, forms[0])


def under_system(history: bytes, system: bytes) -> bytes:
    """Tells apart the conversations that have said the same under different system prompts."""
    return digest("system", history, system)


def agree(logged: Traits, echoed: Traits) -> bool:
    """Whether an echo may be of this reply, and not of another in the same words."""
    pairs = zip(logged, echoed, strict=True)
    return all(not (ours and theirs) or not set(ours).isdisjoint(theirs) for ours, theirs in pairs)


def _said(message: Message) -> tuple[object, ...]:
    settings = None
    if message.role == "system":
        settings = _canonical({**(message.raw or {}), "role": None, "content": None})
    return message.role, message.speaker, settings, tuple(map(_part, message.parts))


def _part(part: Part) -> object:
    if isinstance(part, Text):
        return part.text
    if isinstance(part, Result):
        return part.id, part.name, part.is_error, tuple(map(_part, part.parts))
    if isinstance(part, Media) and not part.raw:
        return part.kind, part.mime, part.data, part.url
    return (_canonical(part.raw),)


def _reply(format: Format, parts: Sequence[Part]) -> tuple[object, ...]:
    text = "".join(part.text for part in parts if isinstance(part, Text))
    return text.strip(), tuple(_deeds(format, parts))


def _deeds(format: Format, parts: Sequence[Part]) -> Iterator[object]:
    """What a reply holds beside its text and its thinking."""
    for part in parts:
        if isinstance(part, Call):
            id = None if format.pairs_by_name else part.id
            yield id, part.name, json.dumps(_numbers(part.input), sort_keys=True)
        elif isinstance(part, Media):
            yield part.kind, part.data, part.url, part.openai_file
        elif isinstance(part, Compaction):
            yield part.text, part.seal
        elif isinstance(part, Opaque) and not format.seal_beside(part):
            named = part.opens or part.closes or (part.raw or {}).get("id")
            yield part.type, named or _canonical(part.raw)


def _traits(format: Format, parts: Sequence[Part]) -> Traits:
    seals = [part.seal for part in parts if isinstance(part, Thinking) and part.seal]
    calls = [part for part in parts if isinstance(part, Call)] if format.pairs_by_name else []
    ids = [call.id for call in calls if call.id != call.name]
    return [digest(seal)[:8] for seal in seals], [digest(id)[:8] for id in ids]


def _canonical(block: Json | None) -> str:
    kept = {k: v for k, v in (block or {}).items() if v is not None and k not in MARKERS}
    return json.dumps(kept, sort_keys=True, default=to_base64)


def _numbers(value: Any) -> Any:
    """JavaScript writes 1.0 back as 1."""
    if isinstance(value, dict):
        return {key: _numbers(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [_numbers(inner) for inner in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value
