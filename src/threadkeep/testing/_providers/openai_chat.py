"""OpenAI's Chat Completions API, and the embeddings that such servers also offer."""

import json
from collections.abc import Iterator, Mapping
from typing import ClassVar

from threadkeep._rules.vendors import Vendor, vendor_of
from threadkeep.testing._providers.base import (
    Completed,
    Event,
    RefusalError,
    new_id,
    pieces,
)
from threadkeep.testing._providers.openai_shared import (
    CREATED,
    OpenAIApi,
    cache_details,
    embeddings,
)
from threadkeep.testing._script import (
    Fault,
    Json,
    Operation,
    Received,
)


class ChatApi(OpenAIApi):
    format = "openai-chat"
    routes: ClassVar[Mapping[str, Operation]] = {"/v1/chat/completions": "generate"}

    def overflow(self, tokens: int) -> str:
        return (
            f"This model's maximum context length is {self.window} tokens. "
            f"However, your messages resulted in {tokens} tokens."
        )

    def body(self, answer: Completed) -> Json:
        reply, usage = answer.reply, answer.usage
        message: Json = {"role": "assistant", "content": None, "refusal": None, "annotations": []}
        if reply._ending == "refused":
            message["refusal"] = reply.text or None
        elif reply.text or not reply.calls:
            message["content"] = reply.text
        if reply.thinking and vendor_of(answer.model).extends:
            message |= _with_thinking(message, reply.thinking, vendor_of(answer.model))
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
            "created": CREATED,
            "model": answer.model,
            "choices": [
                {"index": 0, "message": message, "finish_reason": finish, "logprobs": None}
            ],
            "usage": {
                "prompt_tokens": usage.prompt,
                "completion_tokens": usage.output,
                "total_tokens": usage.prompt + usage.output,
                "prompt_tokens_details": cache_details(usage),
            },
        }

    def events(self, request: Received, body: Json) -> Iterator[Event]:
        frame = {key: body.get(key) for key in ("id", "created", "model")}
        frame["object"] = "chat.completion.chunk"
        choice = body["choices"][0]
        message = choice["message"]
        deltas: list[Json] = [{"role": "assistant", "content": message.get("content") and ""}]
        for key in ("reasoning_content", "content", "refusal"):
            said = message.get(key) or ""
            split = pieces(said) if isinstance(said, str) else ([block] for block in said)
            deltas += [{key: piece} for piece in split]
        for index, call in enumerate(message.get("tool_calls") or []):
            function = call["function"]
            calls = [{**call, "function": {**function, "arguments": ""}}]
            calls += [{"function": {"arguments": piece}} for piece in pieces(function["arguments"])]
            deltas += [{"tool_calls": [{"index": index, **part}]} for part in calls]
        for delta in [*deltas, {}]:
            finish = None if delta else choice["finish_reason"]
            yield "", {**frame, "choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}
        if (request.body.get("stream_options") or {}).get("include_usage"):
            yield "", {**frame, "choices": [], "usage": body.get("usage")}

    def frames(self, request: Received, body: Json, fault: Fault) -> list[bytes]:
        ends = not fault.status and fault.break_stream_after is None
        return super().frames(request, body, fault) + [self.frame("", b"[DONE]")] * ends

    def error_frame(self, refusal: RefusalError, number: int) -> bytes:
        return self.frame("", json.dumps(self.error(refusal)[1]).encode())


def _with_thinking(message: Json, thinking: str, vendor: Vendor) -> Json:
    if vendor.takes_reasoning:
        return {"reasoning_content": thinking}
    said = [{"type": "text", "text": message["content"]}] if message["content"] else []
    thought = {"type": "thinking", "thinking": [{"type": "text", "text": thinking}]}
    return {"content": [thought, *said]}


class EmbeddingsApi(ChatApi):
    format = "openai-embeddings"
    routes: ClassVar = {"/v1/embeddings": "embed"}

    def respond(self, request: Received) -> tuple[Json | None, Fault]:
        return embeddings(request, self.reader.count_tokens), Fault()
