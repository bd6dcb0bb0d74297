"""OpenAI's Responses API, with its compaction."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import ClassVar

from threadkeep.testing._cache import CacheUsage
from threadkeep.testing._prompt import Segment, size
from threadkeep.testing._providers.base import (
    Accepted,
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
)
from threadkeep.testing._script import (
    Json,
    Received,
    Reply,
)


@dataclass
class ResponsesApi(OpenAIApi):
    format = "openai-responses"
    routes: ClassVar = {
        "/v1/responses": "generate",
        "/v1/responses/input_tokens": "count",
        "/v1/responses/compact": "compact",
    }
    messages_key = "input"
    drops_mismatched_thinking = True

    _reasoning_before: dict[str, str] = field(default_factory=dict)

    def problems(self, request: Received) -> list[str]:
        problems = [
            f"{key}: the loopback server stores no responses; send the whole input"
            for key in ("previous_response_id", "conversation")
            if request.body.get(key)
        ]
        ids = [item.get("id", "") for item in _items(request)]
        return problems + [
            f"input[{index}]: item {id!r} was provided without its required reasoning item"
            for index, id in enumerate(ids)
            if id in self._reasoning_before and self._reasoning_before[id] not in ids
        ]

    def transformation(self, segment: Segment, cause: str) -> Json:
        removed = {"type": "reasoning", "id": segment.block.get("id"), "action": "removed"}
        return {**removed, "reason": f"{cause}_mismatch"}

    def count(self, call: Accepted) -> Json:
        return {"object": "response.input_tokens", **super().count(call)}

    def overflow(self, tokens: int) -> str:
        return "Your input exceeds the context window of this model."

    def answer(self, call: Accepted, reply: Reply) -> Json:
        request = call.request
        summary = reply.compaction or reply.text
        if request.operation == "compact":
            block, usage = self._compaction(call, summary)
            kept = [_kept(item) for item in _items(request) if item.get("role") == "user"]
            body: Json = {
                "id": new_id("resp"),
                "object": "response.compaction",
                "created_at": CREATED,
            }
            return body | {"output": [*kept, block], "usage": _usage(usage)} | call.report
        if call.prompt and call.prompt[-1].kind == "compaction_trigger":
            block, usage = self._compaction(call, summary)
            body = self.body(Completed(Reply(), request.model, usage))
            return body | {"output": [block]} | call.report
        due = any(
            reply.compaction is not None
            or size(call.prompt) > (spec.get("compact_threshold") or self.window)
            for spec in request.body.get("context_management") or []
        )
        compaction = [self._compaction(call, summary)[0]] if due else []
        body = super().answer(call, reply)
        output = body["output"]
        if reply.thinking is not None and len(output) > 1:
            self._reasoning_before[output[1]["id"]] = output[0]["id"]
        return body | {"output": compaction + output} | call.report

    def _compaction(self, call: Accepted, summary: str) -> tuple[Json, CacheUsage]:
        seal = call.binding.sign_compaction()
        block = {"id": new_id("cmp"), "type": "compaction", "encrypted_content": seal}
        return block, self.compact(call, summary, block)

    def body(self, answer: Completed) -> Json:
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
            "created_at": CREATED,
            "model": answer.model,
            "status": "incomplete" if reason else "completed",
            "incomplete_details": {"reason": reason} if reason else None,
            "error": None,
            "output": output,
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": [],
            "usage": _usage(answer.usage),
        }

    def events(self, request: Received, body: Json) -> Iterator[Event]:
        for number, (name, data) in enumerate(_events(body)):
            yield name, {"type": name, "sequence_number": number, **data}

    def error_frame(self, refusal: RefusalError, number: int) -> bytes:
        said = self.error(refusal)[1]["error"]
        problem = {**said, "code": said["code"] or said["type"], "type": "error"}
        return self.frame("error", json.dumps({**problem, "sequence_number": number}).encode())


def _usage(usage: CacheUsage) -> Json:
    return {
        "input_tokens": usage.prompt,
        "input_tokens_details": cache_details(usage),
        "output_tokens": usage.output,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": usage.prompt + usage.output,
    }


def _items(request: Received) -> list[Json]:
    given = request.body.get("input") or []
    return [{"role": "user", "content": given}] if isinstance(given, str) else given


def _kept(message: Json) -> Json:
    content = message["content"]
    parts = [{"type": "input_text", "text": content}] if isinstance(content, str) else content
    kept = {"id": new_id("msg"), "type": "message", "status": "completed"}
    return {**kept, "role": "user", "content": parts}


def _events(body: Json) -> Iterator[Event]:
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
    for piece in pieces(text):
        yield f"{name}.delta", {**at, "delta": piece}
    yield f"{name}.done", {**at, key: text}
