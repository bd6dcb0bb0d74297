"""Makes messages for the readers of files that are in no provider's format."""

import json
import mimetypes
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any

from threadkeep._errors import InputError
from threadkeep._messages.record import Record, to_record
from threadkeep._parsing.json_text import Node
from threadkeep._plain import Json
from threadkeep._providers.base import Format
from threadkeep._providers.parts import (
    Call,
    Media,
    MediaKind,
    Message,
    Part,
    Result,
    Role,
    Text,
    Usage,
    image_type,
    leaves,
)
from threadkeep._providers.registry import ANTHROPIC, CHAT, CONVERSE, GEMINI
from threadkeep._transcripts.authorship import by_author
from threadkeep._transcripts.conversation import TimedMessage
from threadkeep._transcripts.source import Source

REASONING = "reasoning that no provider takes back"

_DATA_URL = re.compile(r"data:([^;,]*)[^,]*;base64,")
_CARRIERS = (CHAT, ANTHROPIC, GEMINI, CONVERSE)
_MEDIA_KINDS: tuple[MediaKind, ...] = ("image", "audio", "video")


def checked_record(node: Node, value: object, format: Format | None) -> Record:
    try:
        return to_record(value, node.place or "message", format)
    except InputError as error:
        raise InputError(f"{node.where()}: {error}") from None


@dataclass(slots=True)
class Turn:
    """Makes the messages of one place in a file. An empty message is left out, and counted."""

    source: Source
    node: Node
    at: datetime | None = None

    def timed(
        self, record: Record, *, by_program: bool = False, any_tag: bool = False
    ) -> list[TimedMessage]:
        """Take a message that is in a provider's format already."""
        marked = replace(record, by_framework=True) if by_program else record
        records = by_author(marked, any_tag=any_tag)
        return [TimedMessage(one, self.at, node=self.node) for one in records]

    def said(
        self, role: Role, parts: Sequence[Part], *, by_program: bool = False
    ) -> list[TimedMessage]:
        if role == "assistant":
            return self.reply(parts)
        if not (parts := _filled(parts)):
            self.source.skip("empty messages")
            return []
        media = [part for part in leaves(parts) if isinstance(part, Media)]
        carriers: Sequence[Format] = _CARRIERS
        if any(isinstance(part, Result) and (media or part.is_error) for part in parts):
            carriers = [ANTHROPIC]
        format = max(carriers, key=lambda format: sum(map(format.accepts, media)))
        message = Message(role, [self._carried(part, format) for part in parts])
        records = (checked_record(self.node, item, format) for item in format.write(message))
        return [turn for record in records for turn in self.timed(record, by_program=by_program)]

    def result(self, id: str, parts: Sequence[Part], *, failed: bool = False) -> list[TimedMessage]:
        return self.said("user", [Result(id, _filled(parts), failed)])

    def reply(
        self, parts: Sequence[Part], model: str | None = None, usage: Usage | None = None
    ) -> list[TimedMessage]:
        """Make a reply, as a whole response if its usage is known. What it drew follows it."""
        drawn = [part for part in parts if isinstance(part, Media)]
        turns = self.said("user", drawn, by_program=True) if drawn else []
        own = [part for part in _filled(parts) if not isinstance(part, Media)]
        if not own and not usage:
            self.source.skip("empty messages", not drawn)
            return turns
        # Only Anthropic's format can tell the dearer writes to the one-hour cache.
        format = ANTHROPIC if usage and usage.cache_write_1h else CHAT
        [value] = format.write(Message("assistant", own or [Text("")]))
        if usage:
            as_response = _anthropic_response if format is ANTHROPIC else _chat_response
            value = {"model": model, **as_response(value, usage)}
        return self.timed(checked_record(self.node, value, format)) + turns

    def file(self, name: str | None, mime: str | None, content: bytes | str | None) -> Media:
        """Make an attachment from its bytes or its URL. Of a missing one, the name is kept."""
        url, data = (content, None) if isinstance(content, str) else (None, content)
        media = Media("document", mime if "/" in (mime or "") else None, data, name=name)
        if url and (header := _DATA_URL.match(url)):
            media.mime, media.data = header[1] or media.mime, url[header.end() :]
        elif url and url.startswith(("https://", "http://")):
            media.url = url
        guessed = mimetypes.guess_type(name or media.url or "")[0]
        media.mime = (data and image_type(data)) or media.mime or guessed
        media.kind = next((k for k in _MEDIA_KINDS if (media.mime or "").startswith(k)), "document")
        if not media.data and not media.url:
            self.source.skip("attachments whose content is not in the file")
            return _note(name, "the export does not include it")
        return media

    def _carried(self, part: Part, format: Format) -> Part:
        if isinstance(part, Result):
            return replace(part, parts=[self._carried(inner, format) for inner in part.parts])
        if isinstance(part, Media) and not format.accepts(part):
            self.source.skip("attachments of a type that no provider takes")
            note = _note(part.name, "its type could not be kept")
            return note if format.accepts(note) else Text(note.readable_text or "")
        return part


def document(name: str | None, text: str) -> Media:
    """Attach a text, so that it does not pass for what the user said."""
    return Media("document", "text/plain", text.encode("utf-8", "replace"), name=name or None)


def call(id: str, name: str, arguments: Any) -> Call:
    """Make a call, under a name that providers take. Arguments that are no object are its input."""
    if isinstance(arguments, str) and isinstance(parsed := parsed_or_text(arguments), dict):
        arguments = parsed
    given = arguments if isinstance(arguments, dict) else {"input": arguments} if arguments else {}
    return Call(id, re.sub(r"[^A-Za-z0-9_-]", "_", name)[:64] or "tool", given)


def parsed_or_text(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def as_text(value: Any) -> Text:
    """Spell a tool's output, which may be any JSON, as the model was sent it."""
    is_text = value is None or isinstance(value, str)
    return Text(value or "" if is_text else json.dumps(value, ensure_ascii=False))


@dataclass(eq=False, slots=True)
class Step:
    """Messages that follow their `parent`'s, in a conversation that may branch."""

    parent: "Step | None"
    turns: list[TimedMessage] = field(default_factory=list)

    def line(self) -> list[TimedMessage]:
        """All the messages from the conversation's start to here."""
        steps: list[Step] = [self]
        while parent := steps[-1].parent:
            steps.append(parent)
        return [turn for step in reversed(steps) for turn in step.turns]


def lines_of(steps: Sequence[Step], current: Step | None = None) -> list[list[TimedMessage]]:
    """Give the line that ends at `current`, by default the last step, then each of the others."""
    parents = {step.parent for step in steps}
    ends = [step for step in steps if step not in parents]
    lines, seen = [], set[int]()
    for end in [current or ends[-1], *ends] if ends else ():
        if (line := end.line()) and id(line[-1]) not in seen:
            lines.append(line)
            seen.update(map(id, line))
    return lines or [[]]


def _note(name: str | None, why: str) -> Media:
    return document(name, f"[{name or 'A file'} was attached here, but {why}.]")


def _filled(parts: Sequence[Part]) -> list[Part]:
    return [part for part in parts if not isinstance(part, Text) or part.text.strip()]


def _chat_response(message: Json, usage: Usage) -> Json:
    details = {"cached_tokens": usage.cache_read, "cache_write_tokens": usage.cache_write}
    tokens = {"prompt_tokens": usage.input, "completion_tokens": usage.output}
    choices = [{"message": message, "finish_reason": "stop"}]
    tier = {"service_tier": usage.tier} if usage.tier else {}
    return {"choices": choices, "usage": {**tokens, "prompt_tokens_details": details}, **tier}


def _anthropic_response(message: Json, usage: Usage) -> Json:
    tokens = {
        "input_tokens": max(usage.input - usage.cache_read - usage.cache_write, 0),
        "output_tokens": usage.output,
        "cache_read_input_tokens": usage.cache_read,
        "cache_creation_input_tokens": usage.cache_write,
        "cache_creation": {"ephemeral_1h_input_tokens": usage.cache_write_1h},
    }
    return {**message, "type": "message", "stop_reason": "end_turn", "usage": tokens}
