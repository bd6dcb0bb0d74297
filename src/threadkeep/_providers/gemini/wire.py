"""Gemini's generateContent API over HTTP."""

import re
from collections.abc import Sequence
from urllib.parse import parse_qs

from threadkeep._plain import Json
from threadkeep._providers.fields import as_list, each, optional, text_at, without
from threadkeep._providers.gemini.provider import GeminiProvider
from threadkeep._providers.gemini.spelling import field
from threadkeep._providers.wire import Prompt, Splicer, Wire

_USAGE = "usageMetadata"
_ERRORS = {
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    429: "RESOURCE_EXHAUSTED",
    502: "UNAVAILABLE",
    503: "UNAVAILABLE",
}


class _Splicer(Splicer):
    def show(self, event: Json) -> Json | None:
        for candidate in event.get("candidates") or ():
            if parts := field(candidate.get("content"), "parts"):
                candidate["content"]["parts"] = _shown(parts, self.hidden) or [{"text": ""}]
        return event

    def end(self, event: Json, whole: Json | None) -> Json | None:
        self.show(event)
        if whole:
            return {**event, _USAGE: whole[_USAGE]} if _USAGE in whole else event
        candidates = [without(one, "finishReason") for one in event.get("candidates") or ()]
        return {**without(event, _USAGE), "candidates": candidates} if candidates else None


class GeminiWire(Wire):
    format = GeminiProvider.format
    upstream = "gemini", "https://generativelanguage.googleapis.com"
    route = re.compile(r"/([^/:]+):(generateContent|streamGenerateContent)$")
    splicer = _Splicer
    telling_header = "x-goog-api-key"
    account_headers = ("x-goog-user-project",)
    usage_key = _USAGE

    def read(self, path: str, query: str, body: Json) -> Prompt:
        model, _, action = path.rpartition("/")[2].partition(":")
        # A lone object may stand for a list of one.
        contents, tools = body.get("contents"), optional(body, "tools", list, dict)
        history = [contents] if isinstance(contents, dict) else each(body, "contents", dict)
        history = list(map(_in_full, history))
        parts = as_list(_in_full(field(body, "systemInstruction")).get("parts"))
        system = "\n\n".join(filter(None, (text_at(part, "text") for part in parts)))
        prompt = Prompt(model, history, system or None, [tools] if type(tools) is dict else tools)
        prompt.rebuilds = not field(body, "cachedContent")
        if action.startswith("stream"):
            prompt.stream = "events" if parse_qs(query).get("alt") == ["sse"] else "array"
        is_one = field(field(body, "generationConfig"), "candidateCount") in (None, 1)
        prompt.takes_tool = is_one and prompt.stream != "array"
        return prompt

    def write(self, body: Json, prompt: Prompt, built: Json) -> Json:
        tools = {"tools": built["config"]["tools"]} if "tools" in built["config"] else {}
        return {**body, **tools, "contents": built["contents"]}

    def joined(self, items: Sequence[Json]) -> list[Json]:
        return [{"role": "model", "parts": [part for item in items for part in item["parts"]]}]

    def prefilled(self, prefill: Sequence[Json], response: Json) -> list[Json]:
        return [_saying(response, self.joined([*prefill, *self.format.items_of(response)])[0])]

    def merged(self, responses: Sequence[Json], hidden: str) -> Json:
        [content] = self.joined([self.format.items_of(response)[0] for response in responses])
        content["parts"] = _shown(content["parts"], hidden)
        return {**_saying(responses[-1], content), **self.total_usage(responses)}

    def error(self, status: int, code: str, message: str) -> Json:
        kind = _ERRORS.get(status, "INVALID_ARGUMENT" if status < 500 else "INTERNAL")
        return {"error": {"code": status, "message": message, "status": kind}}


def _in_full(content: object) -> Json:
    """A content with its parts in a list, and without a role that is empty."""
    if not isinstance(content, dict):
        return {}
    if isinstance(content.get("parts"), dict):
        content = {**content, "parts": [content["parts"]]}
    return without(content, "role") if content.get("role") == "" else content


def _saying(response: Json, content: Json) -> Json:
    first, *others = response.get("candidates") or [{}]
    return {**response, "candidates": [{**first, "content": content}, *others]}


def _shown(parts: list[Json], hidden: str) -> list[Json]:
    return [part for part in parts if field(field(part, "functionCall"), "name") != hidden]
