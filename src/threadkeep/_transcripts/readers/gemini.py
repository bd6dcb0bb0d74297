"""Reads Gemini's `contents`, as its API, its SDKs and its command save them."""

from collections.abc import Sequence
from typing import Any

from threadkeep._parsing.json_text import Node
from threadkeep._plain import Json
from threadkeep._providers.fields import without
from threadkeep._providers.registry import GEMINI
from threadkeep._transcripts.building import Turn, checked_record
from threadkeep._transcripts.conversation import TimedMessage
from threadkeep._transcripts.readers.fields import SESSION_KEYS, TIME_KEYS, time_of
from threadkeep._transcripts.source import Source

NAME = "Gemini contents"

# With these for a result, Gemini's command sends a tool's output as parts beside it.
_SEE_BESIDE = ("Tool execution succeeded.", "Binary content")


def recognises(value: Json) -> bool:
    return "parts" in value and "content" not in value and "author" not in value


def read(nodes: Sequence[Node], source: Source) -> list[TimedMessage]:
    turns: list[TimedMessage] = []
    for node in nodes:
        value, format = node.value, None
        if recognises(value):
            value, format = _content(without(value, *TIME_KEYS, *SESSION_KEYS)), GEMINI
            # Gemini takes a content with no role for the user's, but another key may say otherwise.
            if not value.get("role") and (others := list(without(value, "parts", "role"))):
                raise node.error(
                    f"has {others[0]!r:.40} and no 'role', so it could be a person's or a model's. "
                    "Give it the role 'user' or 'model'."
                )
        turn = Turn(source, node, time_of(node, *TIME_KEYS))
        record = checked_record(node, value, format)
        is_output = any(note in one.text for one in record.message.results for note in _SEE_BESIDE)
        turns += turn.timed(record, by_program=is_output)
    return turns


def _content(value: Json) -> Json:
    """The first Python SDK took a text for a part, and one part for the list."""
    given: Any = value["parts"]
    parts = given if isinstance(given, list) else [] if given is None else [given]
    role = {"role": value["role"].strip().lower()} if type(value.get("role")) is str else {}
    return {**value, **role, "parts": [{"text": p} if isinstance(p, str) else p for p in parts]}
