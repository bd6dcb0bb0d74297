"""Turns the parts of a message into blocks for the page, in one shape for every format."""

import json
from collections.abc import Iterable

from threadkeep import Entry
from threadkeep._messages.record import Record
from threadkeep._plain import Json
from threadkeep._providers.parts import (
    Call,
    Compaction,
    Media,
    Message,
    Part,
    Result,
    Text,
    Thinking,
)
from threadkeep._providers.registry import format_named
from threadkeep._server.http.encoding import encode


def pretty(value: object) -> str:
    """Indent a value as JSON here, since a browser would round large numbers and reorder keys."""
    return json.dumps(json.loads(encode(value)), ensure_ascii=False, indent=2)


def block(kind: str, text: str, **more: object) -> Json:
    return {"type": kind, "text": text, **more}


def message_of(entry: Entry) -> Message:
    """Read the message of an entry that has a `format`."""
    format = format_named(entry.format)
    return Record(format, entry.data, is_response=format.is_response(entry.data)).message


def blocks_of(parts: Iterable[Part]) -> list[Json]:
    return [_block(part) for part in parts]


def _block(part: Part) -> Json:
    match part:
        case Text():
            return block("text", part.text)
        case Thinking():
            return block("thinking", part.text or "(sealed by the provider)")
        case Compaction():
            return block("compaction", part.text or "(sealed by the provider)")
        case Call():
            return block("call", pretty(part.input), name=part.name, id=part.id)
        case Result():
            text = "\n".join(inner["text"] for inner in blocks_of(part.parts))
            return block("result", text, id=part.id, failed=part.is_error)
        case Media():
            facts = (part.kind, part.mime, part.name, part.url, part.openai_file)
            return block("media", f"[{', '.join(fact for fact in facts if fact)}]")
    return block("data", pretty(part.raw), name=part.type)
