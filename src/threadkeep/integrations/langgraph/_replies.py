"""An AIMessage as the provider said it, signatures included, and a provider's reply as one."""

from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from typing import Any, cast

from langchain_core.messages import AIMessage

from threadkeep.integrations._langgraph_rows.borrowed import (
    Json,
    count,
    from_base64,
    text_at,
    without,
)
from threadkeep.integrations.adapter.messages import (
    Call,
    FormatName,
    Message,
    Part,
    Record,
    Text,
    Thinking,
    plain,
    read_message,
    signature_of,
    signed,
    to_record,
    write_message,
)

_CALL_BLOCKS = ("tool_use", "function_call", "custom_tool_call", "tool_call", "invalid_tool_call")
_FORMAT_OF_BLOCK: dict[str, FormatName] = {
    "thinking": "anthropic",
    "redacted_thinking": "anthropic",
    "reasoning_content": "converse",
    "function_call": "openai-responses",
    "custom_tool_call": "openai-responses",
}
_PROVIDERS: dict[str, FormatName] = {"anthropic": "anthropic", "bedrock_converse": "converse"}
_CALL_SIGNATURES = "__gemini_function_call_thought_signatures__"
# LangChain's own blocks, which no provider takes as they are.
_STANDARD_ONLY = (
    *("server_tool_call", "server_tool_call_chunk", "server_tool_result", "tool_call_chunk"),
    *("image", "audio", "video", "file", "text-plain"),
)


def from_reply(message: AIMessage) -> Record:
    """`tool_calls` decides which calls there are, since that is what a graph edits and runs."""
    content, metadata = plain(message.content, "content"), message.response_metadata
    blocks = [_unwrapped(b) for b in (content if type(content) is list else [content]) if b]
    format = _format_of(blocks, metadata)
    asked: list[Any] = [*message.tool_calls, *message.invalid_tool_calls]
    calls = [
        Call(call.get("id") or f"call_{index}", call.get("name") or "unknown", call.get("args"))
        for index, call in enumerate(plain(asked, "tool_calls"))
    ]
    if format == "gemini":
        return _from_gemini(message, blocks, calls)
    parts = list(_parts(_joined(blocks) if format == "openai-responses" else blocks, calls, format))
    if format == "openai-chat":
        extras = message.additional_kwargs
        if refusal := text_at(extras, "refusal"):
            parts.append(Text(refusal))
        if thought := text_at(extras, "reasoning_content"):
            parts.insert(0, Thinking(thought, "", {"reasoning_content": thought}))
    items = write_message(Message("assistant", parts), format)
    if format != "openai-responses" and not (message.usage_metadata or _stop_reason(metadata)):
        return to_record(items[0], format)
    return to_record(_response(format, items, message), format)


def _from_gemini(message: AIMessage, blocks: list[Json], calls: list[Call]) -> Record:
    parts: list[Part] = []
    for block in blocks:
        signature = text_at(block, "signature") or text_at(block.get("extras"), "signature")
        if thought := text_at(block, "thinking") or text_at(block, "reasoning"):
            parts.append(signed(Thinking(thought, None), signature))
        elif block.get("type") == "text" and (block.get("text") or signature):
            parts.append(signed(Text(text_at(block, "text") or ""), signature))
    signatures = message.additional_kwargs.get(_CALL_SIGNATURES)
    parts += [signed(call, text_at(signatures, call.id)) for call in calls]
    items = write_message(Message("assistant", parts), "gemini")
    metadata, usage = message.response_metadata, message.usage_metadata
    candidate = {
        "content": items[0] if items else {},
        "finishReason": _stop_reason(metadata) or "STOP",
    }
    counts = {
        "promptTokenCount": count(usage, "input_tokens"),
        "candidatesTokenCount": count(usage, "output_tokens"),
        "cachedContentTokenCount": count(usage, "input_token_details", "cache_read"),
    }
    model = text_at(metadata, "model_name")
    return to_record({"candidates": [candidate], "usageMetadata": counts, "modelVersion": model})


def call_signatures(calls: Sequence[Call]) -> Json:
    """The `additional_kwargs` that give Gemini its thought signatures back."""
    signatures = {call.id: signature for call in calls if (signature := signature_of(call))}
    return {_CALL_SIGNATURES: signatures} if signatures else {}


def _unwrapped(block: Any) -> Json:
    if not isinstance(block, dict):
        return {"type": "text", "text": str(block)}
    if block.get("type") == "non_standard" and isinstance(block.get("value"), dict):
        block = block["value"]
    return _without_indexes(block)


def _without_indexes(block: Json) -> Json:
    """Streaming numbers each block, and each member of its lists."""
    return {
        key: [without(m, "index") if type(m) is dict else m for m in value]
        if type(value) is list
        else value
        for key, value in without(block, "index").items()
    }


def _format_of(blocks: list[Json], metadata: Json) -> FormatName:
    provider = text_at(metadata, "model_provider")
    if provider == "google_genai":  # its thinking blocks look like Anthropic's
        return "gemini"
    for block in blocks:
        if (kind := text_at(block, "type")) in _FORMAT_OF_BLOCK:
            return _FORMAT_OF_BLOCK[kind]
    if provider in _PROVIDERS:
        return _PROVIDERS[provider]
    linked = any((text_at(block, "id") or "").startswith(("rs_", "msg_")) for block in blocks)
    if linked or metadata.get("object") == "response":
        return "openai-responses"
    return (
        "anthropic" if any(block.get("type") == "tool_use" for block in blocks) else "openai-chat"
    )


def _parts(blocks: list[Json], calls: list[Call], format: FormatName) -> Iterator[Part]:
    waiting = dict(enumerate(calls))
    places: defaultdict[str, deque[int]] = defaultdict(deque)
    for index, call in waiting.items():
        places[call.id].append(index)
    for block in blocks:
        kind = text_at(block, "type")
        if kind in _CALL_BLOCKS:
            if same := places[text_at(block, "call_id") or text_at(block, "id") or ""]:
                yield _as_given(waiting.pop(same.popleft()), block, format)
        elif kind == "text" and format != "openai-responses":
            cited = format == "anthropic" and block.get("citations")
            if text := text_at(block, "text"):
                yield Text(text, without(block, "id") if cited else None)
        elif kind and kind not in _STANDARD_ONLY and (native := _native(block, format)):
            item = (
                native
                if format == "openai-responses"
                else {"role": "assistant", "content": [native]}
            )
            yield from read_message(item, format).parts
    yield from waiting.values()


def _as_given(call: Call, block: Json, format: FormatName) -> Call:
    """Return the call with its block's other fields, and its very text unless that was edited."""
    if format == "anthropic" and block["type"] == "tool_use":
        extras = {key: value for key, value in block.items() if value is not None}
        return Call(call.id, call.name, call.given, without(extras, "partial_json"))
    if format != "openai-responses":
        return call
    if block["type"] == "custom_tool_call":
        return Call(call.id, call.name, call.input.get("__arg1", block.get("input")), block)
    if block["type"] != "function_call":
        item_id = text_at(block.get("extras"), "item_id")
        return Call(call.id, call.name, call.given, {"id": item_id} if item_id else None)
    said = Call(call.id, call.name, block.get("arguments"), block)
    return said if said.input == call.input else Call(call.id, call.name, call.given, block)


def _native(block: Json, format: FormatName) -> Json | None:
    """A block other than a call, as the provider takes it back."""
    if format == "openai-chat":
        return None
    if format == "openai-responses":
        return block
    thought = block.get("reasoning_content")
    if block["type"] == "reasoning":
        signature = text_at(block.get("extras"), "signature")
        thought = {"text": block.get("reasoning", ""), "signature": signature}
    if not isinstance(thought, dict):
        if format == "anthropic" and "partial_json" in block:
            return {
                **without(block, "partial_json"),
                "input": Call("", "", block["partial_json"]).input,
            }
        if block["type"] == "thinking":
            return {"type": "thinking", "thinking": "", **without(block, "text")}
        return block if format == "anthropic" else None
    text, signature = thought.get("text") or "", thought.get("signature") or ""
    if format == "anthropic":
        return {"type": "thinking", "thinking": text, "signature": signature}
    if hidden := thought.get("redacted_content"):
        data = from_base64(hidden) if isinstance(hidden, str) else hidden
        return {"reasoningContent": {"redactedContent": data}}
    return {"reasoningContent": {"reasoningText": {"text": text, "signature": signature}}}


def _joined(blocks: list[Json]) -> list[Json]:
    """The Responses items that LangChain split into blocks."""
    items: list[Json] = []
    for block in blocks:
        kind, id = block.get("type"), block.get("id")
        if kind in ("text", "refusal"):
            phase = {"phase": block["phase"]} if block.get("phase") else {}
            linked = {"id": id, "status": "completed"} if id else {}
            item, key = {"type": "message", "role": "assistant", **linked, **phase}, "content"
            text: Json = {"type": "output_text", "text": block.get("text") or "", "annotations": []}
            members = [text if kind == "text" else {"type": kind, kind: block.get(kind) or ""}]
        elif kind == "reasoning" and "summary" not in block:
            item = {**without(block, "reasoning", "extras"), **(block.get("extras") or {})}
            key, said = "summary", block.get("reasoning")
            members = [{"type": "summary_text", "text": said}] if said else []
        else:
            items.append(block)
            continue
        if id and items and items[-1].get("id") == id and key in items[-1]:
            items[-1] = {**item, **items[-1], key: [*items[-1][key], *members]}
        else:
            items.append({**item, key: members})
    return items


def _stop_reason(metadata: Json) -> str | None:
    reasons = (text_at(metadata, key) for key in ("stop_reason", "stopReason", "finish_reason"))
    return next(filter(None, reasons), None)


def _response(format: FormatName, items: list[Json], message: AIMessage) -> Json:
    """The envelope, so that usage, cost and the stop reason are known."""
    metadata, usage = message.response_metadata, message.usage_metadata
    reason, model = _stop_reason(metadata), text_at(metadata, "model_name")
    prompt, output = count(usage, "input_tokens"), count(usage, "output_tokens")
    read = count(usage, "input_token_details", "cache_read")
    writes = ("cache_creation", "ephemeral_5m_input_tokens", "ephemeral_1h_input_tokens")
    whole, *by_lifetime = (count(usage, "input_token_details", key) for key in writes)
    written = whole or sum(by_lifetime)
    fresh, details = max(prompt - read - written, 0), {"cached_tokens": read}
    if written:
        details["cache_write_tokens"] = written
    response: Json
    counts: Json
    if format == "anthropic":
        response = {**items[0], "stop_reason": reason or "end_turn"}
        counts = {"input_tokens": fresh, "output_tokens": output}
        counts |= {"cache_read_input_tokens": read, "cache_creation_input_tokens": written}
    elif format == "converse":
        response = {"output": {"message": items[0]}, "stopReason": reason or "end_turn"}
        counts = {"inputTokens": fresh, "outputTokens": output, "totalTokens": prompt + output}
        counts |= {"cacheReadInputTokens": read, "cacheWriteInputTokens": written}
    elif format == "openai-responses":
        response = {"output": items, "status": text_at(metadata, "status") or "completed"}
        if cause := text_at(metadata.get("incomplete_details"), "reason"):
            response["incomplete_details"] = {"reason": cause}
        counts = {"input_tokens": prompt, "output_tokens": output, "input_tokens_details": details}
    else:
        response = {"choices": [{"message": items[0], "finish_reason": reason or "stop"}]}
        counts = {"prompt_tokens": prompt, "completion_tokens": output}
        counts["prompt_tokens_details"] = details
    return response | ({"model": model} if model else {}) | ({"usage": counts} if usage else {})


def to_reply(records: Sequence[Record], id: str) -> AIMessage:
    """Return a stored reply in LangChain's standard blocks, which all its chat models take."""
    format = cast(FormatName, records[0].format.name)
    message = Message("assistant", [part for record in records for part in record.message.parts])
    calls = [{"name": call.name, "args": call.input, "id": call.id} for call in message.calls]
    if format == "gemini":
        extras = call_signatures(message.calls)
        return AIMessage(message.text, tool_calls=calls, id=id, additional_kwargs=extras)
    if format == "openai-chat" or all(isinstance(part, Text | Call) for part in message.parts):
        return AIMessage(message.text, tool_calls=calls, id=id)
    provider = next((name for name, own in _PROVIDERS.items() if own == format), "openai")
    blocks = [block for part in message.parts for block in _standard_blocks(part, format)]
    metadata = {"model_provider": provider, "output_version": "v1"}
    return AIMessage(list(blocks), tool_calls=calls, id=id, response_metadata=metadata)


def _standard_blocks(part: Part, format: FormatName) -> list[Json]:
    raw = part.raw or {}
    item_id = text_at(raw, "id") if format == "openai-responses" else None
    linked = {"id": item_id} if item_id else {}
    if isinstance(part, Text):
        return [{"type": "text", "text": part.text, **linked}]
    if isinstance(part, Call):
        call = {"type": "tool_call", "id": part.id, "name": part.name, "args": part.input}
        return [{**call, "extras": {"item_id": item_id}} if item_id else call]
    if isinstance(part, Thinking) and format == "openai-responses":
        extras = without(raw, "type", "id", "summary")
        texts = [{"reasoning": text_at(one, "text") or ""} for one in raw["summary"]] or [{}]
        return [{"type": "reasoning", **linked, **text, "extras": extras} for text in texts]
    # ChatOpenAI would send a standard reasoning block as its own. It leaves out Anthropic's native
    # one, but Converse's has no form that every chat model leaves out, so that stays in the log.
    if isinstance(part, Thinking) and format == "converse":
        return []
    if isinstance(part, Thinking) and raw.get("type") == "thinking":
        return [raw]
    return [{"type": "non_standard", "value": raw}]
