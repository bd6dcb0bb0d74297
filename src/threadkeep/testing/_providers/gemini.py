"""Gemini's generateContent API, at the paths of both the Gemini API and Vertex AI."""

import base64
import json
import re
from collections.abc import Iterator
from typing import ClassVar
from urllib.parse import unquote

from threadkeep._rules.gemini import fields
from threadkeep.testing._cache import Lookup
from threadkeep.testing._prompt import Segment, size
from threadkeep.testing._providers.base import (
    Accepted,
    Arguments,
    Completed,
    Event,
    RefusalError,
    SimulatedApi,
    by_status,
    new_id,
    pieces,
)
from threadkeep.testing._script import Json, Operation, Received

_PATH = re.compile(r"/v1\w*/(?:.+/)?models/([^/]+):(\w+)")
_ERRORS = {
    400: "INVALID_ARGUMENT",
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    429: "RESOURCE_EXHAUSTED",
    500: "INTERNAL",
    503: "UNAVAILABLE",
}
_CACHE_MINIMUM = 1024
_STOPS = {"finished": "STOP", "wants_tools": "STOP", "refused": "SAFETY"}
_BESIDE_CONTENTS = ("systemInstruction", "tools", "toolConfig", "cachedContent", "safetySettings")


class GeminiApi(SimulatedApi):
    format = "gemini"
    messages_key = "contents"
    routes: ClassVar = {
        "generateContent": "generate",
        "streamGenerateContent": "generate",
        "countTokens": "count",
    }

    def route(self, path: str, payload: bytes) -> Operation | None:
        found = _PATH.fullmatch(unquote(path))
        return self.routes.get(found[2]) if found else None

    def decode(self, request: Received, payload: bytes) -> None:
        super().decode(request, payload)
        model, _, action = unquote(request.path).partition("?")[0].rpartition(":")
        request.model, request.stream = model.rpartition("/")[2], action.startswith("stream")

    def unwrap(self, request: Received, body: Json) -> Json:
        return {**{**body}.get("generateContentRequest", body)}

    def from_sdk(self, request: Received) -> None:
        config = {**fields(request.body.pop("config", None))}
        request.body |= {key: config.pop(key) for key in _BESIDE_CONTENTS if key in config}
        request.body["generationConfig"] = config

    def read_prompt(self, body: Json) -> list[Segment]:
        settings = fields(body)
        system = fields(settings.get("systemInstruction")).get("parts", [])
        tools = settings.get("tools", [])
        prompt = {
            "tools": [tools] if isinstance(tools, dict) else tools,
            "system": [_block(part) for part in system],
            "contents": [
                {"role": content.get("role", "user"), "content": [*map(_block, content["parts"])]}
                for content in body["contents"]
            ],
        }
        return super().read_prompt(prompt)

    def lookup(self, request: Received, prompt: list[Segment]) -> Lookup:
        everywhere = range(len(prompt))  # Gemini caches every prefix by itself
        return Lookup(everywhere, dict.fromkeys(everywhere, "5m"), _CACHE_MINIMUM, step=1)

    def count(self, call: Accepted) -> Json:
        return {"totalTokens": size(call.prompt)}

    def overflow(self, tokens: int) -> str:
        return (
            f"The input token count ({tokens}) exceeds the maximum number of tokens allowed "
            f"({self.window})."
        )

    def body(self, answer: Completed) -> Json:
        reply, usage = answer.reply, answer.usage
        parts: list[Json] = [{"text": reply.text}] if reply.text else []
        calls: list[Json] = []
        for call in reply.calls:
            # Gemini gives calls no ids before version 3.
            id = call.id or (None if re.search(r"gemini-[12]\b", answer.model) else new_id("call"))
            named = {"id": id, "name": call.name} if id else {"name": call.name}
            calls.append({"functionCall": {**named, "args": {**Arguments(call)}}})
        if signed := calls or (parts if reply.thinking is not None else []):
            signature = answer.signature.encode()
            signed[0]["thoughtSignature"] = base64.b64encode(signature).decode()
        thoughts = [{"text": reply.thinking, "thought": True}] if reply.thinking else []
        content = {"role": "model", "parts": [*thoughts, *parts, *calls]}
        reason = _STOPS.get(reply._ending, "MAX_TOKENS")
        if not all(_is_object(call._arguments_json) for call in reply.calls):
            content["parts"] = [*thoughts, *parts]
            reason = "MALFORMED_FUNCTION_CALL" if reason == "STOP" else reason
        thought = min(self.reader.count_tokens(reply.thinking or ""), usage.output)
        return {
            "candidates": [{"content": content, "finishReason": reason, "index": 0}],
            "usageMetadata": {
                "promptTokenCount": usage.prompt,
                "cachedContentTokenCount": usage.read,
                "candidatesTokenCount": usage.output - thought,
                "thoughtsTokenCount": thought,
                "totalTokenCount": usage.prompt + usage.output,
            },
            "modelVersion": answer.model,
            "responseId": new_id("response"),
        }

    def events(self, request: Received, body: Json) -> Iterator[Event]:
        if not body.get("candidates"):
            yield "", body
            return
        candidate = body["candidates"][0]
        frame: Json = {key: body[key] for key in ("modelVersion", "responseId") if key in body}
        for whole in candidate.get("content", {}).get("parts", []):
            for part in _in_pieces(whole):
                yield "", {"candidates": [{"content": {"role": "model", "parts": [part]}}], **frame}
        last = {**candidate, "content": {"role": "model", "parts": [{"text": ""}]}}
        yield "", {**body, "candidates": [last]}

    def error(self, refusal: RefusalError) -> tuple[dict[str, str], Json]:
        status = by_status(_ERRORS, refusal.status)
        return {}, {"error": {"code": refusal.status, "message": str(refusal), "status": status}}

    def error_frame(self, refusal: RefusalError, number: int) -> bytes:
        return self.frame("", json.dumps(self.error(refusal)[1]).encode())


def _in_pieces(part: Json) -> list[Json]:
    """A part as a stream sends it: a text in pieces, and then its signature."""
    if not part.get("text"):
        return [part]
    kind = {"thought": True} if part.get("thought") else {}
    found: list[Json] = [{"text": piece, **kind} for piece in pieces(part["text"])]
    return [*found, {**part, "text": ""}] if "thoughtSignature" in part else found


def _block(given: Json) -> Json:
    """A part in the terms that the prompt's reader knows."""
    part = fields(given)
    if "text" in part:
        return {"type": "text", "text": part["text"]}
    if media := part.get("inlineData") or part.get("fileData"):
        return {"type": "file", **fields(media)}
    if call := part.get("functionCall"):
        return {"type": "tool_use", "name": call["name"], "input": call.get("args") or {}}
    if result := part.get("functionResponse"):
        media = [_block(inner) for inner in result.get("parts") or ()]
        return {"type": "tool_result", "json": result["response"], "content": media}
    return {key: value for key, value in part.items() if key != "thoughtSignature"}


def _is_object(text: str) -> bool:
    try:
        return isinstance(json.loads(text), dict)
    except ValueError:
        return False
