"""Assembles a stream of Chat Completions chunks."""

from collections.abc import Callable, Iterator
from typing import Any

from threadkeep._plain import Json
from threadkeep._providers.fields import count, without
from threadkeep._providers.stream import Assembler, Delta, extend, present


class ChatAssembler(Assembler):
    _THINKING = ("reasoning_content", "reasoning", "reasoning_text")
    _GROWING = ("refusal", *_THINKING)
    event_types = ("chat.completion.chunk", "chunk")
    opens_once = False

    def __init__(self) -> None:
        super().__init__()
        self._message: Json = {"role": "assistant", "content": None}
        self._finish_reason: str | None = None
        self._renumbered: dict[int | None, int] = {}

    @staticmethod
    def opens(field: Callable[[str], Any]) -> bool:
        kind = field("object")
        # Azure opens with a chunk that has neither a kind nor a choice.
        is_azures = (kind, field("choices")) == ("", [])
        return kind == "chat.completion.chunk" or is_azures or field("type") == "chunk"

    def unwrap(self, given: object) -> object:
        # The SDK's stream() helper wraps each chunk, and adds events of its own.
        return getattr(given, "chunk", {}) if hasattr(given, "type") else given

    def _add(self, event: Json) -> Iterator[Delta]:
        self._response |= present(without(event, "choices", "obfuscation"))
        for choice in event.get("choices") or ():
            if choice.get("index"):
                continue
            yield from self._extend(present(choice.get("delta") or {}))
            self._finish_reason = choice.get("finish_reason") or self._finish_reason
            self.finished = bool(self._finish_reason)
        # Snowflake gives no finish reason, but the usage comes alone only after the whole reply.
        if not event.get("choices") and count(event, "usage", "completion_tokens") and self.begun:
            self.finished = True

    def _extend(self, delta: Json) -> Iterator[Delta]:
        # Some servers send the same thinking under both keys.
        yield Delta("thinking", next((delta[k] for k in self._THINKING if delta.get(k)), ""))
        for key, value in delta.items():
            if key == "tool_calls":
                for piece in value:
                    self._extend_call(present(piece))
            elif key == "content":
                yield from self._extend_content(value)
            elif key == "reasoning_details":
                _join(self._message.setdefault(key, []), value)
            elif key in self._GROWING or isinstance(value, list):
                extend(self._message, key, value)
            else:
                self._message[key] = value
        yield Delta("text", delta.get("refusal") or "")

    def _extend_content(self, piece: Any) -> Iterator[Delta]:
        if type(piece) is not list and type(self._message["content"]) is not list:
            yield Delta("text", extend(self._message, "content", piece))
            return
        # Mistral streams its thinking as blocks, and then the answer as strings.
        blocks = _as_blocks(piece)
        for block in blocks:
            yield Delta("text", block.get("text", ""))
            for thought in _as_blocks(block.get("thinking")):
                yield Delta("thinking", thought.get("text", ""))
        self._message["content"] = _join(_as_blocks(self._message["content"]), blocks)

    def _extend_call(self, piece: Json) -> None:
        latest = max(self._blocks, default=0)
        given: Any = piece.get("index")
        index = latest if given is None else self._renumbered.get(given, given)
        # Some servers number every call 0, or not at all. A new id then starts a new call.
        if piece.get("id") and self._blocks.get(index, piece).get("id", piece["id"]) != piece["id"]:
            index = self._renumbered[given] = latest + 1
        call = self._blocks.setdefault(index, {})
        call |= {key: value for key, value in without(piece, "index", "function").items() if value}
        call.setdefault("type", "function")
        if function := present(piece.get("function") or {}):
            held = call.setdefault("function", {"name": "", "arguments": ""})
            held["name"] = function.get("name") or held["name"]
            extend(held, "arguments", function.get("arguments", ""))

    def _shaped(self, calls: list[Json], finish_reason: str | None) -> Json:
        message = {**self._message, **({"tool_calls": calls} if calls else {})}
        choice = {"index": 0, "message": message, "finish_reason": finish_reason}
        return {**self._response, "object": "chat.completion", "choices": [choice]}

    def whole(self) -> Json:
        calls = [call if "id" in call else {**call, "id": ""} for _, call in self._in_order()]
        return self._shaped(calls, self._finish_reason or "")

    def partial(self) -> Json:
        named = [call for _, call in self._in_order() if "id" in call and "function" in call]
        return self._shaped(named, None)


def _as_blocks(content: Any) -> list[Json]:
    return content if type(content) is list else [{"type": "text", "text": content}] * bool(content)


def _join(blocks: list[Json], pieces: list[Json]) -> list[Json]:
    """Add streamed pieces to blocks. A signature holds only for the whole text of its block."""
    for piece in pieces:
        last = blocks[-1] if blocks else {}
        key = next((key for key in ("text", "summary", "thinking") if key in last), None)
        is_same = all(last.get(name) == piece.get(name) for name in ("type", "index"))
        if key is None or not is_same or last.get("signature"):
            blocks.append(piece)
            continue
        last |= {name: value for name, value in without(piece, key).items() if value}
        if type(last[key]) is list:
            _join(last[key], _as_blocks(piece.get(key)))
        else:
            extend(last, key, piece.get(key) or "")
    return blocks
