"""Bedrock's Converse API, and Anthropic's Messages API through InvokeModel."""

import base64
import json
import re
import struct
import zlib
from collections.abc import Iterator
from typing import ClassVar
from urllib.parse import unquote

from threadkeep._rules import claude
from threadkeep.testing._cache import Lookup
from threadkeep.testing._prompt import Segment, size
from threadkeep.testing._providers.anthropic import CLAUDE_STOPS, MessagesApi, claude_lookup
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
    Operation,
    Received,
)

_PATH = re.compile(r"/model/(.+)/([a-z-]+)")
_PROFILE = re.compile(r"^(us|us-gov|eu|apac|jp|au|ca|in|global)\.|inference-profile/")
_ERRORS = {
    400: "ValidationException",
    401: "UnrecognizedClientException",
    403: "AccessDeniedException",
    404: "ResourceNotFoundException",
    408: "ModelTimeoutException",
    429: "ThrottlingException",
    500: "InternalServerException",
    503: "ServiceUnavailableException",
    529: "ServiceUnavailableException",
}


class _Bedrock(SimulatedApi):
    """What Bedrock's APIs share. Their routes are the last part of a path that names the model."""

    stream_type = "application/vnd.amazon.eventstream"

    def route(self, path: str, payload: bytes) -> Operation | None:
        found = _PATH.fullmatch(path)
        return self.routes.get(found[2]) if found else None

    def decode(self, request: Received, payload: bytes) -> None:
        super().decode(request, payload)
        model, _, action = request.path.partition("?")[0].removeprefix("/model/").rpartition("/")
        request.model, request.stream = unquote(model), action.endswith("stream")

    def problems(self, request: Received) -> list[str]:
        problems = super().problems(request)
        if request.operation == "count" and _PROFILE.search(request.model):
            problems.append("modelId: CountTokens takes a foundation model, not a profile")
        return problems

    def count(self, call: Accepted) -> Json:
        return {"inputTokens": size(call.prompt)}

    def lookup(self, request: Received, prompt: list[Segment]) -> Lookup:
        return claude_lookup(request.model, prompt, joins_tool_blocks=False)

    def overflow(self, tokens: int) -> str:
        return "Input is too long for requested model."

    def error(self, refusal: RefusalError) -> tuple[dict[str, str], Json]:
        return {"x-amzn-ErrorType": by_status(_ERRORS, refusal.status)}, {"message": str(refusal)}

    def frame(self, name: str, data: bytes) -> bytes:
        return _aws_frame("event", name, data)

    def error_frame(self, refusal: RefusalError, number: int) -> bytes:
        name, problem = by_status(_ERRORS, refusal.status), self.error(refusal)[1]
        return _aws_frame("exception", name[0].lower() + name[1:], json.dumps(problem).encode())


class InvokeModelApi(_Bedrock, MessagesApi):
    routes: ClassVar = {
        "invoke": "generate",
        "invoke-with-response-stream": "generate",
        "count-tokens": "count",
    }

    def route(self, path: str, payload: bytes) -> Operation | None:
        operation = super().route(path, payload)
        # Converse counts at the same path.
        return None if operation == "count" and not _counts_invoke_model(payload) else operation

    def unwrap(self, request: Received, body: Json) -> Json:
        if request.operation == "count":
            body = json.loads(base64.b64decode(body["input"]["invokeModel"]["body"]))
        return body

    def betas(self, request: Received) -> list[str]:
        betas: list[str] = request.body.get("anthropic_beta", [])
        return betas

    def problems(self, request: Received) -> list[str]:
        problems = super().problems(request)
        if request.body.get("cache_control"):
            problems.append("cache_control: InvokeModel takes it only on blocks")
        # A ScriptedModel's request has passed no SDK, and so names no version.
        version = request.body.get("anthropic_version", "bedrock-2023-05-31")
        family, release = claude.release(request.model) or ("", (5, 0))
        if version != "bedrock-2023-05-31" and release <= (4, 5) and family != "haiku":
            problems.append(f"anthropic_version: Invalid API version: {version}")
        return problems

    def frame(self, name: str, data: bytes) -> bytes:
        chunk = {"bytes": base64.b64encode(data).decode()}
        return super().frame("chunk", json.dumps(chunk).encode())


class ConverseApi(_Bedrock):
    format = "converse"
    routes: ClassVar = {
        "converse": "generate",
        "converse-stream": "generate",
        "count-tokens": "count",
    }

    def unwrap(self, request: Received, body: Json) -> Json:
        return body["input"]["converse"] if request.operation == "count" else body

    def from_sdk(self, request: Received) -> None:
        request.model = request.body.get("modelId", request.model)
        request.path = f"/model/{request.model}/converse"
        request.body = self.unwrap(request, request.body)
        request.body.pop("modelId", None)

    def to_sdk(self, name: str, data: Json) -> Json:
        return {name: data}

    def body(self, answer: Completed) -> Json:
        reply, usage = answer.reply, answer.usage
        content: list[Json] = []
        if reply.thinking is not None:
            reasoning = {"text": reply.thinking, "signature": answer.signature}
            content.append({"reasoningContent": {"reasoningText": reasoning}})
        if reply.text:
            content.append({"text": reply.text})
        for call in reply.calls:
            id = call.id or new_id("tooluse")
            content.append(
                {"toolUse": {"toolUseId": id, "name": call.name, "input": Arguments(call)}}
            )
        return {
            "output": {"message": {"role": "assistant", "content": content}},
            "stopReason": {**CLAUDE_STOPS, "refused": "content_filtered"}[reply._ending],
            "usage": {
                "inputTokens": usage.uncached,
                "outputTokens": usage.output,
                "totalTokens": usage.prompt + usage.output,
                "cacheReadInputTokens": usage.read,
                "cacheWriteInputTokens": usage.all_written,
                "cacheDetails": [
                    {"ttl": ttl, "inputTokens": n} for ttl, n in usage.written.items()
                ],
            },
            "metrics": {"latencyMs": 1},
        }

    def events(self, request: Received, body: Json) -> Iterator[Event]:
        yield "messageStart", {"role": "assistant"}
        for index, block in enumerate(body["output"]["message"]["content"]):
            at = {"contentBlockIndex": index}
            deltas: list[Json] = [block]
            if "text" in block:
                deltas = [{"text": piece} for piece in pieces(block["text"])]
            elif call := block.get("toolUse"):
                start = {key: value for key, value in call.items() if key != "input"}
                yield "contentBlockStart", {**at, "start": {"toolUse": start}}
                deltas = [{"toolUse": {"input": piece}} for piece in input_pieces(call["input"])]
            elif reasoning := block.get("reasoningContent", {}).get("reasoningText"):
                deltas = [{"reasoningContent": {"text": p}} for p in pieces(reasoning["text"])]
                if "signature" in reasoning:
                    deltas.append({"reasoningContent": {"signature": reasoning["signature"]}})
            for delta in deltas:
                yield "contentBlockDelta", {**at, "delta": delta}
            yield "contentBlockStop", at
        yield "messageStop", {"stopReason": body["stopReason"]}
        yield "metadata", {key: body[key] for key in ("usage", "metrics") if key in body}


def _counts_invoke_model(payload: bytes) -> bool:
    try:
        return "invokeModel" in json.loads(payload)["input"]
    except (ValueError, KeyError, TypeError):
        return False


def _aws_frame(kind: str, name: str, payload: bytes) -> bytes:
    """One message of AWS's binary event stream: lengths, string headers, payload, two checksums."""
    fields = {":message-type": kind, f":{kind}-type": name, ":content-type": "application/json"}
    headers = b"".join(
        bytes([len(key)]) + key.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
        for key, value in fields.items()
    )
    prelude = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
    message = prelude + struct.pack(">I", zlib.crc32(prelude)) + headers + payload
    return message + struct.pack(">I", zlib.crc32(message))
