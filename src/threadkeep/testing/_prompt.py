"""A valid request of any format, as the run of blocks that the model would read."""

import hashlib
import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from ._script import Json

MEDIA_TOKENS = 1_000

_MEDIA = (
    "image",
    "image_url",
    "input_image",
    "input_file",
    "file",
    "input_audio",
    "audio",
    "video",
)
_MARKERS = ("cache_control", "prompt_cache_breakpoint")
# Bookkeeping that a client may keep or drop without changing what the model reads.
_IGNORED = frozenset({*_MARKERS, "annotations", "logprobs", "status"})
_UNREAD = frozenset(
    {"type", "id", "call_id", "tool_use_id", "toolUseId", "signature", "encrypted_content"}
)
_KINDS = {
    "redacted_thinking": "thinking",
    "reasoningContent": "thinking",
    "reasoning": "thinking",
    "toolUse": "tool_use",
    "toolResult": "tool_result",
}


def quarter_of_characters(text: str) -> int:
    return (len(text) + 3) // 4


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:24]


@dataclass
class Segment:
    """One block. `role` is "tools", "prompt" (the system prompt) or its message's role."""

    path: str
    role: str
    kind: str
    block: Json
    digest: str
    tokens: int
    ttl: str | None = None

    @property
    def in_messages(self) -> bool:
        return self.role not in ("tools", "prompt")

    @property
    def compacts(self) -> bool:
        """A compaction block with null content records a failure, and has no effect."""
        return self.kind == "compaction" and self.block.get("content", "") is not None


def size(prompt: Sequence[Segment]) -> int:
    return sum(segment.tokens for segment in prompt)


class PromptReader:
    """Splits requests into segments and counts their tokens."""

    def __init__(self, count_tokens: Callable[[str], int]) -> None:
        self.count_tokens = count_tokens

    def read(self, body: Json, key: str) -> list[Segment]:
        """The prompt whose messages are under `key`, from its last compaction on."""
        prompt: list[Segment] = []
        for path, role, block in _blocks(body, key):
            if "cachePoint" in block:
                prompt[-1].ttl = block["cachePoint"].get("ttl") or "5m"
                continue
            segment = self.segment(path, role, block)
            if segment.compacts:
                prompt = [earlier for earlier in prompt if not earlier.in_messages]
            prompt.append(segment)
        if automatic := body.get("cache_control"):
            prompt[-1].ttl = automatic.get("ttl") or "5m"
        return prompt

    def segment(self, path: str, role: str, block: Json) -> Segment:
        kind = str(block.get("type") or next(iter(block), ""))
        if role == "tools":
            plain = {key: value for key, value in block.items() if key not in _MARKERS}
            tokens = self.count_tokens(json.dumps(plain, ensure_ascii=False))
        else:
            plain = _plain(block)
            pieces = list(_pieces(plain))
            text = "".join(piece for piece in pieces if piece)
            tokens = self.count_tokens(text) + MEDIA_TOKENS * pieces.count(None)
        kind = _KINDS.get(kind, kind)
        return Segment(path, role, kind, block, digest(role, plain), tokens, _ttl(block))


def _blocks(body: Json, key: str) -> Iterator[tuple[str, str, Json]]:
    def parts(path: str, role: str, content: Any) -> Iterator[tuple[str, str, Json]]:
        for index, part in enumerate([content] if isinstance(content, str) else content or []):
            if isinstance(part, str) or part.get("type") in ("input_text", "output_text"):
                part = {"text": part} if isinstance(part, str) else part
                part = {**part, "type": "text"}
            yield f"{path}.{index}", role, part

    yield from parts("tools", "tools", (body.get("toolConfig") or body).get("tools"))
    yield from parts("system", "prompt", body.get("system") or body.get("instructions") or None)
    messages = body.get(key) or []
    if isinstance(messages, str):
        messages = [{"role": "user", "content": messages}]
    for index, message in enumerate(messages):
        if ("role" in message and "content" in message) or "tool_calls" in message:
            role = message["role"]
            yield from parts(f"{key}.{index}.content", role, message.get("content"))
            yield from parts(f"{key}.{index}.tool_calls", role, message.get("tool_calls"))
        else:
            yield f"{key}.{index}", "item", message


def _plain(value: Any) -> Any:
    """A block without markers and nulls. Only inside a tool's input does key order count."""
    if isinstance(value, list):
        return [_plain(item) for item in value]
    if not isinstance(value, dict):
        return value
    return {
        key: item if key in ("input", "json") else _plain(item)
        for key, item in sorted(value.items())
        if item is not None and key not in _IGNORED
    }


def _pieces(value: Any) -> Iterator[str | None]:
    """The text in a block, with None for each image or other binary attachment."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from _pieces(item)
    elif isinstance(value, dict):
        kind = value.get("type") or next(iter(value), None)
        if kind in (*_MEDIA, "base64", "bytes"):
            yield None
            return
        for key, item in value.items():
            if key in ("input", "json"):
                yield json.dumps(item, ensure_ascii=False)
            elif key not in _UNREAD:
                yield from _pieces(item)


def _ttl(block: Json) -> str | None:
    inner = block.get("content") or block.get("output")
    for holder in (block, *(inner if isinstance(inner, list) else ())):
        for key, default in zip(_MARKERS, ("5m", "default"), strict=True):
            if isinstance(holder, dict) and holder.get(key):
                return str(holder[key].get("ttl") or default)
    return None
