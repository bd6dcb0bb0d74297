"""Anthropic's Messages API, with its cache, context editing and compaction."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import accumulate
from typing import ClassVar

from threadkeep._rules import anthropic, claude
from threadkeep.testing._cache import CacheUsage, Lookup, markers
from threadkeep.testing._prompt import PromptReader, Segment, size
from threadkeep.testing._providers.base import (
    Accepted,
    Arguments,
    Completed,
    Event,
    RefusalError,
    SimulatedApi,
    by_status,
    input_pieces,
    new_id,
    pieces,
)
from threadkeep.testing._script import (
    Json,
    Received,
    Reply,
)

_MAX_BYTES = 32 * 1024 * 1024
_LOOKBACK = 20
_CLEARED = "[cleared]"
_DEFAULT_SUMMARY = "The conversation so far was compacted."
CLAUDE_STOPS = {
    "finished": "end_turn",
    "wants_tools": "tool_use",
    "cut_off": "max_tokens",
    "refused": "refusal",
    "overflowed": "model_context_window_exceeded",
    "paused": "pause_turn",
}
_ERRORS = {
    400: "invalid_request_error",
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    408: "timeout_error",
    413: "request_too_large",
    429: "rate_limit_error",
    500: "api_error",
    503: "overloaded_error",
    529: "overloaded_error",
}


class MessagesApi(SimulatedApi):
    format = "anthropic"
    routes: ClassVar = {"/v1/messages": "generate", "/v1/messages/count_tokens": "count"}
    pauses = True

    def decode(self, request: Received, payload: bytes) -> None:
        if len(payload) > _MAX_BYTES:
            raise RefusalError("body: exceeds the maximum size of 32 MB", status=413)
        super().decode(request, payload)

    def betas(self, request: Received) -> list[str]:
        return request.headers.get("anthropic-beta", "").replace(",", " ").split()

    def problems(self, request: Received) -> list[str]:
        problems = list(anthropic.missing_betas(request.body, self.betas(request)))
        if request.operation == "generate" and "max_tokens" not in request.body:
            problems.append("max_tokens: is required")
        return problems

    def accept(self, request: Received) -> Accepted:
        call = super().accept(request)
        if _edits(request):
            call.prompt, applied = _edit(self.reader, call.prompt, _edits(request))
            call.report["context_management"] = {"applied_edits": applied}
        return call

    def count(self, call: Accepted) -> Json:
        counted = super().count(call)
        if "context_management" in call.report:
            counted["context_management"] = {"original_input_tokens": call.size_as_sent}
        return counted

    def answer(self, call: Accepted, reply: Reply) -> Json:
        request = call.request
        spec = next((e for e in _edits(request) if e["type"] == "compact_20260112"), None)
        due = spec is not None and (
            reply.compaction is not None or size(call.prompt) > _setting(spec, "trigger", 150_000)
        )
        if not due and not request.body.get("compaction"):
            return super().answer(call, reply) | call.report
        alone = spec is None or spec.get("pause_after_compaction")
        summary = reply.compaction or (reply.text if alone else _DEFAULT_SUMMARY)
        proof = "signature" if request.body.get("compaction") else "encrypted_content"
        block = {"type": "compaction", "content": summary, proof: call.binding.sign_compaction()}
        usage = self.compact(call, summary, block)
        iterations = [{"type": "compaction", **_usage(usage)}]
        if alone:
            body = self.body(Completed(Reply(), request.model))
            body["stop_reason"] = "compaction"
        else:
            body = super().answer(call, reply)
            iterations.append({"type": "message", **body["usage"]})
        # An empty summary is a failure: on demand it gives no block, at a threshold a null one.
        if summary or spec is not None:
            body["content"].insert(0, block if summary else {"type": "compaction", "content": None})
        body["usage"]["iterations"] = iterations
        return body | call.report

    def lookup(self, request: Received, prompt: list[Segment]) -> Lookup:
        return claude_lookup(request.model, prompt, joins_tool_blocks=True)

    def body(self, answer: Completed) -> Json:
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
            content.append(
                {"type": "tool_use", "id": id, "name": call.name, "input": Arguments(call)}
            )
        if reply._ending == "paused":
            # Only a server tool's loop pauses a turn, so one has to appear in it.
            id = new_id("srvtoolu")
            content += [
                {
                    "type": "server_tool_use",
                    "id": id,
                    "name": "web_search",
                    "input": {"query": "more"},
                },
                {"type": "web_search_tool_result", "tool_use_id": id, "content": []},
            ]
        return {
            "id": new_id("msg"),
            "type": "message",
            "role": "assistant",
            "model": answer.model,
            "content": content,
            "stop_reason": CLAUDE_STOPS[reply._ending],
            "stop_sequence": None,
            "usage": _usage(answer.usage),
        }

    def events(self, request: Received, body: Json) -> Iterator[Event]:
        return ((data["type"], data) for data in _events(body))

    def error(self, refusal: RefusalError) -> tuple[dict[str, str], Json]:
        problem = {"type": by_status(_ERRORS, refusal.status), "message": str(refusal)}
        # The SDK honours this header, which keeps its retries from slowing a test.
        return {"retry-after-ms": "1"}, {"type": "error", "error": problem}


def _usage(usage: CacheUsage) -> Json:
    return {
        "input_tokens": usage.uncached,
        "cache_creation_input_tokens": usage.all_written,
        "cache_read_input_tokens": usage.read,
        "cache_creation": {
            f"ephemeral_{ttl}_input_tokens": usage.written.get(ttl, 0) for ttl in ("5m", "1h")
        },
        "output_tokens": usage.output,
    }


def _events(body: Json) -> Iterator[Json]:
    late: Json = {
        key: body[key] for key in ("context_management", "input_transformations") if key in body
    }
    opening = {key: value for key, value in body.items() if key != "context_management"}
    usage = {key: value for key, value in body["usage"].items() if key != "iterations"}
    opening |= {"content": [], "stop_reason": None, "usage": {**usage, "output_tokens": 0}}
    yield {"type": "message_start", "message": opening}
    for index, block in enumerate(body["content"]):
        emptied, deltas = _block_events(block)
        yield {"type": "content_block_start", "index": index, "content_block": block | emptied}
        for delta in deltas:
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    stop = {key: body.get(key) for key in ("stop_reason", "stop_sequence")}
    yield {"type": "message_delta", "delta": stop, "usage": body["usage"], **late}
    yield {"type": "message_stop"}


def _block_events(block: Json) -> tuple[Json, list[Json]]:
    """The fields that start empty, and the deltas that fill them."""
    kind = block["type"]
    if kind == "text":
        return {"text": ""}, [{"type": "text_delta", "text": p} for p in pieces(block["text"])]
    if kind == "thinking":
        deltas = [{"type": "thinking_delta", "thinking": p} for p in pieces(block["thinking"])]
        deltas.append({"type": "signature_delta", "signature": block["signature"]})
        return {"thinking": "", "signature": ""}, deltas
    if kind in ("tool_use", "server_tool_use"):
        parts = input_pieces(block["input"])
        return {"input": {}}, [{"type": "input_json_delta", "partial_json": p} for p in parts]
    if kind == "compaction":
        fields = {key: block.get(key) for key in ("content", "encrypted_content")}
        return {"content": None}, [{"type": "compaction_delta", **fields}]
    return {}, []


def claude_lookup(model: str, prompt: list[Segment], *, joins_tool_blocks: bool) -> Lookup:
    # The direct API counts a run of tool blocks as one position; Bedrock counts each block.
    positions = list(
        accumulate(
            not joins_tool_blocks
            or segment.kind not in ("tool_use", "tool_result")
            or segment.kind != prompt[at - 1].kind
            for at, segment in enumerate(prompt)
        )
    )
    writes = markers(prompt)
    reads = [
        at
        for at in range(len(prompt))
        if any(at <= mark and positions[mark] - positions[at] < _LOOKBACK for mark in writes)
    ]
    return Lookup(reads, writes, _claude_minimum(model))


def _claude_minimum(model: str) -> int:
    family, version = claude.release(model) or ("", (0, 0))
    if version >= (5, 0) and (family, version) != ("sonnet", (5, 0)):
        return 512
    return {
        ("opus", (4, 7)): 2_048,
        ("opus", (4, 6)): 4_096,
        ("opus", (4, 5)): 4_096,
        ("haiku", (4, 5)): 4_096,
    }.get((family, version), 1_024)


def _edits(request: Received) -> list[Json]:
    return (request.body.get("context_management") or {}).get("edits") or []


def _edit(
    reader: PromptReader, prompt: list[Segment], edits: list[Json]
) -> tuple[list[Segment], list[Json]]:
    """The prompt after the clearing edits, and the `applied_edits` that report them."""
    applied = []
    for spec in edits:
        if spec["type"] == "clear_thinking_20251015":
            counted = "cleared_thinking_turns"
            edited, count = _clear_thinking(prompt, spec)
        elif spec["type"] == "clear_tool_uses_20250919":
            counted = "cleared_tool_uses"
            edited, count = _clear_tool_uses(reader, prompt, spec)
        else:
            continue
        saved = max(size(prompt) - size(edited), 0)
        if count and saved >= _setting(spec, "clear_at_least", 0):
            applied.append({"type": spec["type"], counted: count, "cleared_input_tokens": saved})
            prompt = edited
    return prompt, applied


def _setting(spec: Json, name: str, default: int) -> int:
    return int((spec.get(name) or {}).get("value", default))


def _clear_thinking(prompt: list[Segment], spec: Json) -> tuple[list[Segment], int]:
    if spec.get("keep") in ("all", {"type": "all"}):
        return prompt, 0
    turns: list[set[str]] = [set()]
    for segment in prompt:
        if segment.kind == "thinking":
            turns[-1].add(segment.path)
        elif segment.role == "user" and segment.kind != "tool_result":
            turns.append(set())
    turns = [turn for turn in turns if turn]
    old = turns[: max(len(turns) - _setting(spec, "keep", 1), 0)]
    paths = set().union(*old)
    return [segment for segment in prompt if segment.path not in paths], len(old)


def _clear_tool_uses(
    reader: PromptReader, prompt: list[Segment], spec: Json
) -> tuple[list[Segment], int]:
    calls = [segment.block for segment in prompt if segment.kind == "tool_use"]
    by_count = (spec.get("trigger") or {}).get("type") == "tool_uses"
    if (len(calls) if by_count else size(prompt)) <= _setting(spec, "trigger", 100_000):
        return prompt, 0
    old = calls[: max(len(calls) - _setting(spec, "keep", 3), 0)]
    ids = {call["id"] for call in old if call["name"] not in (spec.get("exclude_tools") or ())}
    inputs = spec.get("clear_tool_inputs") or ()

    def cleared(segment: Segment) -> Segment:
        block = segment.block
        if segment.kind == "tool_result" and block["tool_use_id"] in ids:
            block = {**block, "content": _CLEARED}
        elif (
            segment.kind == "tool_use"
            and block["id"] in ids
            and (inputs is True or block["name"] in inputs)
        ):
            block = {**block, "input": {}}
        else:
            return segment
        return replace(reader.segment(segment.path, segment.role, block), ttl=segment.ttl)

    return [cleared(segment) for segment in prompt], len(ids)
