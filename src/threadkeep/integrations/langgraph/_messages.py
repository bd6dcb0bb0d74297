"""LangChain's messages as records in a provider's format, and any record as LangChain's."""

import json
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from typing import Any, cast

from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    ChatMessage,
    FunctionMessage,
    HumanMessage,
    SystemMessage,
    ToolMessage,
)

from threadkeep import InputError
from threadkeep.integrations._langgraph_rows.borrowed import (
    UNREADABLE,
    Json,
    MediaKind,
    Refusal,
    Role,
    damaged,
    text_at,
)
from threadkeep.integrations._langgraph_rows.trees import NODE, is_plain, is_tree
from threadkeep.integrations.adapter.messages import (
    FormatName,
    Media,
    Message,
    Part,
    Record,
    Result,
    Text,
    fit_media,
    plain,
    stand_in,
    to_json,
    to_record,
    write_message,
)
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

    A dict has to be a message in a provider's format.
    """
    original = values.flatten(message, "message")
    record = to_record(message) if isinstance(message, dict) else _translate_all(message)
    return record.carrying(FRAMEWORK, original)


def _translate_all(message: BaseMessage) -> Record:
    """Translate the message, and carry whatever no provider would take as JSON text."""
    if record := _attempt(message):
        return record
    blocks = [message.content] if isinstance(message.content, str) else message.content
    alone: Json = {}
    if isinstance(message, AIMessage):
        calls = [_with_plain_arguments(call) for call in message.tool_calls]
        message = message.model_copy(update={"tool_calls": calls})
        alone = {"tool_calls": [], "invalid_tool_calls": []}
    sound = [b if _attempt(message, content=[b], **alone) else _as_text(b) for b in blocks]
    texts = [*map(_as_text, blocks)]
    if record := _attempt(message, content=sound) or _attempt(message, content=texts):
        return record
    # What is wrong is then outside the content.
    texts += map(_as_text, getattr(message, "tool_calls", ()))
    return to_record({"role": role_of(message), "content": "\n".join(t["text"] for t in texts)})


def _attempt(message: BaseMessage, **changes: Any) -> Record | None:
    with suppress(InputError, Refusal):
        return _translate(message.model_copy(update=changes) if changes else message)
    return None


def _with_plain_arguments(call: Any) -> Any:
    with suppress(InputError):
        return {**call, "args": plain(call["args"], "args")}
    return {**call, "args": {"_raw": _json_text(call["args"])}}


def _as_text(block: Any) -> Json:
    said = text_at(block, "text") if text_at(block, "type") == "text" else None
    return {"type": "text", "text": block if isinstance(block, str) else said or _json_text(block)}


def _json_text(value: Any) -> str:
    with suppress(TypeError, ValueError):
        return json.dumps(value, ensure_ascii=False, default=str)
    return repr(value)


def original_of(record: Record, values: Values) -> tuple[type, Json] | None:
    """The type and the state of what `record_of` was given, or None for a record from elsewhere."""
    try:
        tree = record.original(FRAMEWORK)
    except UNREADABLE as error:
        raise damaged(f"A stored message cannot be read ({error!r:.100})") from error
    if tree is None:
        return None
    node = tree.get(NODE) if type(tree) is dict and len(tree) == 1 else None
    if type(node) is list and len(node) == 2 and type(node[0]) is str and type(node[1]) is dict:
        # Most messages hold only plain data, which needs no reviving.
        kind, state = values.message_names.get(node[0]), node[1]
        if kind and state.keys() >= values.message_shapes[kind].required and is_plain(state):
            return kind, state
    if not is_tree(tree, linked=False):
        raise damaged("A stored message is malformed")
    return taken_apart(values.revive(tree), values)


def taken_apart(message: Any, values: Values) -> tuple[type, Json]:
    """A message's type, and the fields from which it can be built again. A dict is its own."""
    if (kind := type(message)) is dict:
        return dict, message
    if kind not in values.message_shapes:
        raise damaged("A checkpoint has something else in the place of a message")
    return kind, values.message_shapes[kind].state(message)


def role_of(message: BaseMessage) -> Role:
    """Return the role of the message's record, without the cost of making one."""
    return role_in(type(message), vars(message))


def role_in(kind: type, fields: Json) -> Role:
    return _role(kind) or _ROLES.get(fields.get("role", ""), "user")


@cache
def _role(kind: type) -> Role | None:
    """Return the class's role, or None if each message has its own. isinstance is slow."""
    if issubclass(kind, AIMessage):
        return "assistant"
    if issubclass(kind, ChatMessage):
        return None
    return "system" if issubclass(kind, SystemMessage) else "user"


def messages_from(records: Sequence[Record], id: str) -> list[BaseMessage]:
    """A message from elsewhere, or the items of one reply. Several tool results make several."""
    message = records[0].message
    return [to_reply(records, id)] if message.role == "assistant" else said_in(message, id)


def said_in(message: Message, id: str) -> list[BaseMessage]:
    """A system or user message as LangChain's, with one more for each tool result in it."""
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


def _translate(message: BaseMessage) -> Record:
    if isinstance(message, AIMessage):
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
    format: FormatName = (
        "anthropic" if failed or (call_id and has_media) else next(iter(owners), "openai-chat")
    )
    parts: list[Part] = []
    for block, (part, owner) in zip(blocks, read, strict=True):
        if owner == format:
            parts.append(part)
        elif isinstance(part, Media):
            parts.append(fit_media(part, format) if role == "user" else _described(part))
        elif isinstance(part, Text):
            parts.append(Text(part.text))
        elif "cachePoint" not in block:  # another provider's own block
            parts.append(Text(to_json(block)))
    if call_id is not None:
        parts = [Result(call_id, parts, failed)]
    item = write_message(Message(role, parts, speaker), format)[0]
    if speaker and "name" in item:
        item["name"] = speaker
    return to_record(item, format)


def _described(media: Media) -> Text:
    """Only the user's messages hold media."""
    if (text := media.readable_text) is None:
        return stand_in(media)
    return Text(f"{media.name}:\n{text}" if media.name else text)


def _read_block(block: Any) -> tuple[Part, FormatName | None]:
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
    with suppress(InputError):
        record = to_record({"role": "user", "content": [block]})
        return record.message.parts[0], cast(FormatName, record.format.name)
    return Text(to_json(block)), None


def _read_media(kind: MediaKind, block: Json) -> Part:
    if (text := text_at(block, "text")) is not None:
        return Text(text)
    file = text_at(block, "id" if block.get("source_type") == "id" else "file_id")
    name = text_at(block, "filename") or text_at(block.get("extras"), "filename")
    data = text_at(block, "base64") or text_at(block, "data")
    return Media(kind, text_at(block, "mime_type"), data, text_at(block, "url"), file, name)
