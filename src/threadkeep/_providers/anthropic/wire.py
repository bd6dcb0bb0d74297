"""The Messages API over HTTP."""

import re
from collections.abc import Sequence

from threadkeep._plain import Json
from threadkeep._providers.anthropic.provider import AnthropicProvider
from threadkeep._providers.fields import as_list, each, optional, text_at, without
from threadkeep._providers.markers import MOST_MARKERS
from threadkeep._providers.wire import Prompt, Splicer, Wire

_ERRORS = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
}
# Claude Code opens its system prompt with this line, which varies, and is not for the model.
_ATTRIBUTION = "x-anthropic-billing-header:"


class _Splicer(Splicer):
    def show(self, event: Json) -> Json | None:
        if "index" not in event:
            return event if self.is_first or event.get("type") != "message_start" else None
        place = self.place(event["index"], _called(event.get("content_block")))
        return None if place is None else {**event, "index": place}

    def end(self, event: Json, whole: Json | None) -> Json | None:
        if whole and "usage" in event and not self.is_first:
            return {**event, "usage": whole.get("usage")}
        return event if whole else None


class MessagesWire(Wire):
    format = AnthropicProvider.format
    upstream = "anthropic", "https://api.anthropic.com"
    route = re.compile(r"/v1/messages$")
    splicer = _Splicer
    telling_header = "anthropic-version"
    account_headers = ("anthropic-workspace-id",)
    names_events = True

    def read(self, path: str, query: str, body: Json) -> Prompt:
        history, system = each(body, "messages", dict), optional(body, "system", str, list)
        prompt = Prompt(text_at(body, "model"), history, system, optional(body, "tools", list))
        if isinstance(system, list) and system and _is_attribution(system[0]):
            prompt.leading, prompt.system = [without(system[0], "cache_control")], system[1:]
        prompt.system = prompt.system or None
        prompt.rebuilds = not body.get("compaction")
        prompt.stream = "events" if body.get("stream") else None
        markers = (block["cache_control"] for block in _marked(_all_blocks(history)))
        if body.get("cache_control"):  # the provider places a marker itself
            prompt.cache = "off"
        elif any(text_at(marker, "ttl") == "1h" for marker in markers):
            prompt.cache = "long"
        return prompt

    def write(self, body: Json, prompt: Prompt, built: Json) -> Json:
        _keep_markers(prompt, built)
        request = {**built, **body, **without(built, "container")}
        if prompt.leading:
            request["system"] = prompt.leading + _blocks(built.get("system"))
        return request

    def joined(self, items: Sequence[Json]) -> list[Json]:
        blocks = [block for item in items for block in _blocks(item["content"])]
        return [{"role": "assistant", "content": blocks}]

    def prefilled(self, prefill: Sequence[Json], response: Json) -> list[Json]:
        return [{**response, **self.joined([*prefill, response])[0]}]

    def merged(self, responses: Sequence[Json], hidden: str) -> Json:
        blocks = [b for b in self.joined(responses)[0]["content"] if _called(b) != hidden]
        first = {"id": responses[0].get("id"), "content": blocks}
        return {**responses[-1], **first, **self.total_usage(responses)}

    def is_ending(self, event: Json) -> bool:
        return event.get("type") == "message_delta"

    def error(self, status: int, code: str, message: str) -> Json:
        kind = _ERRORS.get(status, "invalid_request_error" if status < 500 else "api_error")
        return {"type": "error", "error": {"type": kind, "message": message}}


def _keep_markers(prompt: Prompt, built: Json) -> None:
    """Mark the blocks that the client marked, and take markers of ours away to make room.

    Only the client knows where its requests part, as after a document that many questions share.
    """
    blocks = _all_blocks(built["messages"])
    ours, kept = _marked(blocks), []
    for theirs in reversed(_marked(_all_blocks(prompt.history))[-MOST_MARKERS:]):
        bare = without(theirs, "cache_control")
        for at in reversed(range(len(blocks))):
            if without(blocks[at], "cache_control") == bare:
                # With our lifetime, since a longer one may not follow a shorter.
                blocks[at]["cache_control"] = (ours[-1] if ours else theirs)["cache_control"]
                kept.append(blocks[at])
                del blocks[at:]
                break
    ours = [one for one in ours if not any(one is same for same in kept)]
    tools, system = (_marked(_blocks(built.get(key))) for key in ("tools", "system"))
    spare = [
        *(() if _marked(_blocks(prompt.tools)) else tools),
        *ours[:-1],
        *(() if _marked(_blocks(prompt.system)) else system),
        *ours[-1:],
    ]
    for block in spare[: max(len([*tools, *system, *ours, *kept]) - MOST_MARKERS, 0)]:
        del block["cache_control"]


def _marked(blocks: list[Json]) -> list[Json]:
    return [block for block in blocks if block.get("cache_control")]


def _all_blocks(messages: list[Json]) -> list[Json]:
    return [block for message in messages for block in _blocks(message.get("content"))]


def _is_attribution(block: object) -> bool:
    return (text_at(block, "text") or "").startswith(_ATTRIBUTION)


def _blocks(content: object) -> list[Json]:
    if isinstance(content, str):
        return [{"type": "text", "text": content}]
    return [block for block in as_list(content) if isinstance(block, dict)]


def _called(block: object) -> str | None:
    return text_at(block, "name") if text_at(block, "type") == "tool_use" else None
