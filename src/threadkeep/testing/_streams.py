"""A response body as the events in which each provider would stream it."""

import json
from collections.abc import Iterator

from ._bodies import Arguments
from ._script import Json, Received

Event = tuple[str, Json]

_PIECE = 8


def events(request: Received, body: Json) -> list[Event]:
    """The (name, data) events that add up to `body`."""
    if request.format == "anthropic":
        return [(data["type"], data) for data in _anthropic(body)]
    if request.format == "converse":
        return list(_converse(body))
    if request.format == "openai-chat":
        usage = (request.body.get("stream_options") or {}).get("include_usage")
        return [("", data) for data in _chat(body, with_usage=bool(usage))]
    numbered = enumerate(_responses(body))
    return [(name, {"type": name, "sequence_number": n, **data}) for n, (name, data) in numbered]


def _pieces(text: str) -> list[str]:
    return [text[start : start + _PIECE] for start in range(0, len(text), _PIECE)]


def _input_pieces(value: object) -> list[str]:
    return _pieces(value.text if isinstance(value, Arguments) else json.dumps(value))


def _anthropic(body: Json) -> Iterator[Json]:
    late: Json = {
        key: body[key] for key in ("context_management", "input_transformations") if key in body
    }
    opening = {key: value for key, value in body.items() if key != "context_management"}
    usage = {key: value for key, value in body["usage"].items() if key != "iterations"}
    opening |= {"content": [], "stop_reason": None, "usage": {**usage, "output_tokens": 0}}
    yield {"type": "message_start", "message": opening}
    for index, block in enumerate(body["content"]):
        emptied, deltas = _anthropic_block(block)
        yield {"type": "content_block_start", "index": index, "content_block": block | emptied}
        for delta in deltas:
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    stop = {key: body.get(key) for key in ("stop_reason", "stop_sequence")}
    yield {"type": "message_delta", "delta": stop, "usage": body["usage"], **late}
    yield {"type": "message_stop"}


def _anthropic_block(block: Json) -> tuple[Json, list[Json]]:
    """The fields that start empty, and the deltas that fill them."""
    kind = block["type"]
    if kind == "text":
        return {"text": ""}, [{"type": "text_delta", "text": p} for p in _pieces(block["text"])]
    if kind == "thinking":
        deltas = [{"type": "thinking_delta", "thinking": p} for p in _pieces(block["thinking"])]
        deltas.append({"type": "signature_delta", "signature": block["signature"]})
        return {"thinking": "", "signature": ""}, deltas
    if kind in ("tool_use", "server_tool_use"):
        pieces = _input_pieces(block["input"])
        return {"input": {}}, [{"type": "input_json_delta", "partial_json": p} for p in pieces]
    if kind == "compaction":
        fields = {key: block.get(key) for key in ("content", "encrypted_content")}
        return {"content": None}, [{"type": "compaction_delta", **fields}]
    return {}, []


def _converse(body: Json) -> Iterator[Event]:
    yield "messageStart", {"role": "assistant"}
    for index, block in enumerate(body["output"]["message"]["content"]):
        at = {"contentBlockIndex": index}
        deltas: list[Json] = [block]
        if "text" in block:
            deltas = [{"text": piece} for piece in _pieces(block["text"])]
        elif call := block.get("toolUse"):
            start = {key: value for key, value in call.items() if key != "input"}
            yield "contentBlockStart", {**at, "start": {"toolUse": start}}
            deltas = [{"toolUse": {"input": piece}} for piece in _input_pieces(call["input"])]
        elif reasoning := block.get("reasoningContent", {}).get("reasoningText"):
            deltas = [{"reasoningContent": {"text": p}} for p in _pieces(reasoning["text"])]
            if "signature" in reasoning:
                deltas.append({"reasoningContent": {"signature": reasoning["signature"]}})
        for delta in deltas:
            yield "contentBlockDelta", {**at, "delta": delta}
        yield "contentBlockStop", at
    yield "messageStop", {"stopReason": body["stopReason"]}
    yield "metadata", {key: body[key] for key in ("usage", "metrics") if key in body}


def _chat(body: Json, *, with_usage: bool) -> Iterator[Json]:
    frame = {key: body.get(key) for key in ("id", "created", "model")}
    frame["object"] = "chat.completion.chunk"
    choice = body["choices"][0]
    message = choice["message"]
    deltas: list[Json] = [{"role": "assistant", "content": message.get("content") and ""}]
    for key in ("content", "refusal"):
        deltas += [{key: piece} for piece in _pieces(message.get(key) or "")]
    for index, call in enumerate(message.get("tool_calls") or []):
        function = call["function"]
        calls = [{**call, "function": {**function, "arguments": ""}}]
        calls += [{"function": {"arguments": piece}} for piece in _pieces(function["arguments"])]
        deltas += [{"tool_calls": [{"index": index, **part}]} for part in calls]
    for delta in [*deltas, {}]:
        finish = None if delta else choice["finish_reason"]
        yield {**frame, "choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}
    if with_usage:
        yield {**frame, "choices": [], "usage": body.get("usage")}


def _responses(body: Json) -> Iterator[Event]:
    opening = {**body, "status": "in_progress", "incomplete_details": None}
    opening |= {"output": [], "usage": None}
    yield "response.created", {"response": opening}
    yield "response.in_progress", {"response": opening}
    for index, item in enumerate(body["output"]):
        emptied: dict[str, Json] = {
            "message": {"content": [], "status": "in_progress"},
            "function_call": {"arguments": "", "status": "in_progress"},
            # As with the real API, only the `done` event has reasoning that can be replayed.
            "reasoning": {"summary": [], "encrypted_content": None},
        }
        start = item | emptied.get(item["type"], {})
        yield "response.output_item.added", {"output_index": index, "item": start}
        for name, data in _item(item):
            yield f"response.{name}", {"output_index": index, "item_id": item.get("id"), **data}
        yield "response.output_item.done", {"output_index": index, "item": item}
    yield f"response.{body.get('status', 'completed')}", {"response": body}


def _item(item: Json) -> Iterator[Event]:
    if item["type"] == "function_call":
        yield from _text("function_call_arguments", "arguments", item["arguments"], {})
    elif item["type"] == "reasoning":
        for index, part in enumerate(item["summary"]):
            at = {"summary_index": index}
            yield "reasoning_summary_part.added", {**at, "part": {**part, "text": ""}}
            yield from _text("reasoning_summary_text", "text", part["text"], at)
            yield "reasoning_summary_part.done", {**at, "part": part}
    elif item["type"] == "message":
        for index, part in enumerate(item["content"]):
            at = {"content_index": index}
            key = "refusal" if part["type"] == "refusal" else "text"
            yield "content_part.added", {**at, "part": {**part, key: ""}}
            yield from _text(part["type"], key, part[key], {**at, "logprobs": []})
            yield "content_part.done", {**at, "part": part}


def _text(name: str, key: str, text: str, at: Json) -> Iterator[Event]:
    for piece in _pieces(text):
        yield f"{name}.delta", {**at, "delta": piece}
    yield f"{name}.done", {**at, key: text}
