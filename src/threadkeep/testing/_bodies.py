"""A Reply as each provider's response body."""

import json
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field

from threadkeep._errors import InputError

from ._cache import Usage
from ._script import Json, Reply, ToolCall

_CREATED = 1_700_000_000
_CLAUDE_STOPS = {
    "finished": "end_turn",
    "wants_tools": "tool_use",
    "cut_off": "max_tokens",
    "refused": "refusal",
    "overflowed": "model_context_window_exceeded",
    "paused": "pause_turn",
}


class Arguments(dict[str, object]):
    """A call's input as an object, with the text that a stream sends for it.

    Malformed JSON has no object, so it shows as an empty one.
    """

    def __init__(self, call: ToolCall) -> None:
        self.text = call._arguments_json
        try:
            parsed = json.loads(self.text)
        except json.JSONDecodeError:
            parsed = None
        super().__init__(parsed if isinstance(parsed, dict) else {})


@dataclass
class Answer:
    """A reply, with what the provider adds to it."""

    reply: Reply
    model: str
    usage: Usage = field(default_factory=Usage)
    signature: str = "unsigned"


def response_body(format: str, answer: Answer) -> Json:
    """Raises InputError for a paused reply in a format that cannot pause."""
    if answer.reply.raw is not None:
        return dict(answer.reply.raw)
    if answer.reply._ending == "paused" and format != "anthropic":
        raise InputError(f"Only Anthropic pauses a turn: script another stop for {format}.")
    return _BUILDERS[format](answer)


def new_id(prefix: str) -> str:
    # Random, because a session may outlive the server and must not meet an id twice.
    return f"{prefix}_{uuid.uuid4().hex[:24]}"


def anthropic_usage(usage: Usage) -> Json:
    return {
        "input_tokens": usage.uncached,
        "cache_creation_input_tokens": usage.all_written,
        "cache_read_input_tokens": usage.read,
        "cache_creation": {
            f"ephemeral_{ttl}_input_tokens": usage.written.get(ttl, 0) for ttl in ("5m", "1h")
        },
        "output_tokens": usage.output,
    }


def _anthropic(answer: Answer) -> Json:
    reply = answer.reply
    content: list[Json] = []
    if reply.thinking is not None:
        content.append(
            {"type": "thinking", "thinking": reply.thinking, "signature": answer.signature}
        )
    if reply.text:
        content.append({"type": "text", "text": reply.text})
    for call in reply.calls:
        id = call.id or new_id("toolu")
        content.append({"type": "tool_use", "id": id, "name": call.name, "input": Arguments(call)})
    if reply._ending == "paused":
        # Only a server tool's loop pauses a turn, so one has to appear in it.
        id = new_id("srvtoolu")
        content += [
            {"type": "server_tool_use", "id": id, "name": "web_search", "input": {"query": "more"}},
            {"type": "web_search_tool_result", "tool_use_id": id, "content": []},
        ]
    return {
        "id": new_id("msg"),
        "type": "message",
        "role": "assistant",
        "model": answer.model,
        "content": content,
        "stop_reason": _CLAUDE_STOPS[reply._ending],
        "stop_sequence": None,
        "usage": anthropic_usage(answer.usage),
    }


def _converse(answer: Answer) -> Json:
    reply, usage = answer.reply, answer.usage
    content: list[Json] = []
    if reply.thinking is not None:
        reasoning = {"text": reply.thinking, "signature": answer.signature}
        content.append({"reasoningContent": {"reasoningText": reasoning}})
    if reply.text:
        content.append({"text": reply.text})
    for call in reply.calls:
        id = call.id or new_id("tooluse")
        content.append({"toolUse": {"toolUseId": id, "name": call.name, "input": Arguments(call)}})
    return {
        "output": {"message": {"role": "assistant", "content": content}},
        "stopReason": {**_CLAUDE_STOPS, "refused": "content_filtered"}[reply._ending],
        "usage": {
            "inputTokens": usage.uncached,
            "outputTokens": usage.output,
            "totalTokens": usage.prompt + usage.output,
            "cacheReadInputTokens": usage.read,
            "cacheWriteInputTokens": usage.all_written,
            "cacheDetails": [{"ttl": ttl, "inputTokens": n} for ttl, n in usage.written.items()],
        },
        "metrics": {"latencyMs": 1},
    }


def _cache_details(usage: Usage) -> Json:
    return {"cached_tokens": usage.read, "cache_write_tokens": usage.all_written}


def _chat(answer: Answer) -> Json:
    reply, usage = answer.reply, answer.usage
    message: Json = {"role": "assistant", "content": None, "refusal": None, "annotations": []}
    if reply._ending == "refused":
        message["refusal"] = reply.text or None
    elif reply.text or not reply.calls:
        message["content"] = reply.text
    if reply.calls:
        message["tool_calls"] = [
            {
                "id": call.id or new_id("call"),
                "type": "function",
                "function": {"name": call.name, "arguments": call._arguments_json},
            }
            for call in reply.calls
        ]
    finish = {
        "finished": "stop",
        "wants_tools": "tool_calls",
        # The model's own refusal ends normally; one without words is the filter's.
        "refused": "stop" if reply.text else "content_filter",
    }.get(reply._ending, "length")
    return {
        "id": new_id("chatcmpl"),
        "object": "chat.completion",
        "created": _CREATED,
        "model": answer.model,
        "choices": [{"index": 0, "message": message, "finish_reason": finish, "logprobs": None}],
        "usage": {
            "prompt_tokens": usage.prompt,
            "completion_tokens": usage.output,
            "total_tokens": usage.prompt + usage.output,
            "prompt_tokens_details": _cache_details(usage),
        },
    }


def _responses_usage(usage: Usage) -> Json:
    return {
        "input_tokens": usage.prompt,
        "input_tokens_details": _cache_details(usage),
        "output_tokens": usage.output,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": usage.prompt + usage.output,
    }


def _responses(answer: Answer) -> Json:
    reply = answer.reply
    reason = None
    if reply._ending in ("cut_off", "overflowed"):
        reason = "max_output_tokens"
    elif reply._ending == "refused" and not reply.text:
        reason = "content_filter"
    output: list[Json] = []

    def add(prefix: str, kind: str, **fields: object) -> None:
        output.append({"id": new_id(prefix), "type": kind, **fields})

    if reply.thinking is not None:
        summary = [{"type": "summary_text", "text": reply.thinking}] if reply.thinking else []
        add("rs", "reasoning", summary=summary, encrypted_content=answer.signature)
    if reply.text:
        part: Json = {"type": "output_text", "text": reply.text, "annotations": []}
        if reply._ending == "refused":
            part = {"type": "refusal", "refusal": reply.text}
        phase = "commentary" if reply.calls else "final_answer"
        add("msg", "message", role="assistant", status="completed", phase=phase, content=[part])
    for call in reply.calls:
        fields = {"call_id": call.id or new_id("call"), "name": call.name}
        add("fc", "function_call", **fields, arguments=call._arguments_json, status="completed")
    if reason and output and "status" in output[-1]:
        output[-1]["status"] = "incomplete"
    return {
        "id": new_id("resp"),
        "object": "response",
        "created_at": _CREATED,
        "model": answer.model,
        "status": "incomplete" if reason else "completed",
        "incomplete_details": {"reason": reason} if reason else None,
        "error": None,
        "output": output,
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": _responses_usage(answer.usage),
    }


def compacted_response(output: list[Json], usage: Usage) -> Json:
    return {
        "id": new_id("resp"),
        "object": "response.compaction",
        "created_at": _CREATED,
        "output": output,
        "usage": _responses_usage(usage),
    }


_BUILDERS: dict[str, Callable[[Answer], Json]] = {
    "anthropic": _anthropic,
    "converse": _converse,
    "openai-chat": _chat,
    "openai-responses": _responses,
}
