"""LangChain's messages as records in a provider's format, and any record as LangChain's."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from typing import Any

from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    ChatMessage,
    FunctionMessage,
    HumanMessage,
    SystemMessage,
    ToolMessage,
)

from threadkeep._errors import InputError
from threadkeep._messages.convert import carry
from threadkeep._messages.record import Record, to_record
from threadkeep._plain import Json, Refusal, plain
from threadkeep._providers.base import Format
from threadkeep._providers.fields import text_at
from threadkeep._providers.parts import Media, MediaKind, Message, Part, Result, Role, Text, to_json
from threadkeep._providers.registry import ANTHROPIC, CHAT, CONVERSE, RESPONSES
from threadkeep._storage.codec import UNREADABLE
from threadkeep._storage.database import damaged
from threadkeep.integrations._langgraph_rows.trees import is_tree
from threadkeep.integrations.langgraph._replies import from_reply, to_reply
from threadkeep.integrations.langgraph._values import Values

FRAMEWORK = "langchain"

_ROLES: dict[str, Role] = {"system": "system", "developer": "system", "assistant": "assistant"}
_MEDIA_KINDS: dict[str, MediaKind] = {
    "image": "image",
    "audio": "audio",
    "video": "video",
    "file": "document",
    "text-plain": "document",
}


def record_of(message: BaseMessage | Json, values: Values) -> Record:
    """The message as its provider takes it, able to give the original back exactly.

    A dict has to be a message in one of the four formats.
    """
    original = values.flatten(message, "message")
    if isinstance(message, dict):
        return to_record(message, "message").carrying(FRAMEWORK, original)
    try:
        record = _translate(message)
    except (InputError, Refusal):
        # Content that no provider would take. It still comes back from the residue.
        record = _translate(message.model_copy(update={"content": str(message.text)}), bare=True)
    return record.carrying(FRAMEWORK, original)


def original_of(record: Record, values: Values) -> Any:
    """What `record_of` was given, or None for a record from elsewhere."""
    try:
        tree = record.original(FRAMEWORK)
    except UNREADABLE as error:
        raise damaged(f"A stored message cannot be read ({error!r:.100})") from error
    if not is_tree(tree, linked=False):
        raise damaged("A stored message is malformed")
    return values.revive(tree)


def role_of(message: BaseMessage) -> Role:
    """That of its record, which is slower to read."""
    return _role(type(message)) or _ROLES.get(getattr(message, "role", ""), "user")


@cache
def _role(kind: type) -> Role | None:
    """Remembered, since isinstance is slow for Pydantic's classes. None if each has its own."""
    if issubclass(kind, AIMessage):
        return "assistant"
    if issubclass(kind, ChatMessage):
        return None
    return "system" if issubclass(kind, SystemMessage) else "user"


def messages_from(records: Sequence[Record], id: str) -> list[BaseMessage]:
    """A message from elsewhere, or the items of one reply. Several tool results make several."""
    message = records[0].message
    if message.role == "assistant":
        return [to_reply(records, id)]
    if message.role == "system":
        return [SystemMessage(message.text, id=id)]
    found: list[BaseMessage] = [
        ToolMessage(
            _content(result.parts),
            tool_call_id=result.id,
            status="error" if result.is_error else "success",
            id=f"{id}-{index}",
        )
        for index, result in enumerate(message.results)
    ]
    if (said := _content(message.parts)) or not found:
        found.append(HumanMessage(said, name=message.speaker, id=id))
    return found


def _content(parts: Sequence[Part]) -> str | list[str | Json]:
    blocks = [block for part in parts if (block := _standard_block(part))]
    if all(block["type"] == "text" for block in blocks):
        return "\n".join(block["text"] for block in blocks)
    return list(blocks)


def _standard_block(part: Part) -> Json | None:
    if isinstance(part, Text):
        return {"type": "text", "text": part.text}
    if not isinstance(part, Media):
        return None
    if (text := part.readable_text) is not None:
        return {"type": "text", "text": text}
    kind = "file" if part.kind == "document" else part.kind
    if part.data:
        named = {"filename": part.name} if part.name else {}
        return {"type": kind, "base64": part.encoded, "mime_type": part.real_mime, **named}
    if part.url:
        return {"type": kind, "url": part.url}
    return {"type": kind, "file_id": part.openai_file} if part.openai_file else None


def _translate(message: BaseMessage, *, bare: bool = False) -> Record:
    if isinstance(message, AIMessage):
        if bare:
            return Record(CHAT, {"role": "assistant", "content": message.content})
        return from_reply(message)
    content = plain(message.content, "content")
    failed = isinstance(message, ToolMessage) and message.status == "error"
    role = role_of(message)
    call_id = None
    if isinstance(message, ToolMessage | FunctionMessage):
        call_id = str(getattr(message, "tool_call_id", f"call_{message.name}"))
    speaker = message.name if role == "user" and call_id is None else None
    blocks = content if isinstance(content, list) else [content]
    read = [_read_block(block) for block in blocks]
    owners = [owner for _, owner in read if owner]
    has_media = any(isinstance(part, Media) for part, _ in read)
    # Chat Completions has no error flag, and no media in a tool's result.
    format = ANTHROPIC if failed or (call_id and has_media) else next(iter(owners), CHAT)
    parts: list[Part] = []
    for part, owner in read:
        if owner is format or (owner is None and isinstance(part, Text)):
            parts.append(part)
        else:
            source = owner or (CONVERSE if format is not CONVERSE else CHAT)
            parts += carry(Message(role, [part]), source, format, lambda loss: None).parts
    if call_id is not None:
        parts = [Result(call_id, parts, failed)]
    item = format.write(Message(role, parts, speaker))[0]
    if speaker and "name" in item:
        item["name"] = speaker
    return to_record(item, "message", format)


def _read_block(block: Any) -> tuple[Part, Format | None]:
    """The part, and the format whose own block it is."""
    if not isinstance(block, dict):
        return Text(block if isinstance(block, str) else to_json(block)), None
    if block.get("type") == "non_standard" and isinstance(block.get("value"), dict):
        block = block["value"]
    kind = text_at(block, "type")
    if kind == "text" and "cache_control" not in block and isinstance(block.get("text"), str):
        return Text(block["text"]), None
    if kind in _MEDIA_KINDS and "source" not in block and "file" not in block:
        return _read_media(_MEDIA_KINDS[kind], block), None
    item = {"role": "user", "content": [block]}
    for format in (RESPONSES, CHAT, CONVERSE, ANTHROPIC):
        with suppress(Refusal):
            if format.claims(item):
                return format.read(item).parts[0], format
    return Text(to_json(block)), None


def _read_media(kind: MediaKind, block: Json) -> Part:
    if (text := text_at(block, "text")) is not None:
        return Text(text)
    file = text_at(block, "id" if block.get("source_type") == "id" else "file_id")
    name = text_at(block, "filename") or text_at(block.get("extras"), "filename")
    data = text_at(block, "base64") or text_at(block, "data")
    return Media(kind, text_at(block, "mime_type"), data, text_at(block, "url"), file, name)
