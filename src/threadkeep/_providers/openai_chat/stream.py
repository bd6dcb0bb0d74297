"""Assembles a stream of Chat Completions chunks."""

from collections.abc import Callable, Iterator
from typing import Any

from threadkeep._plain import Json
from threadkeep._providers.fields import without
from threadkeep._providers.stream import Assembler, Delta, extend, present


class ChatAssembler(Assembler):
    _THINKING = ("reasoning_content", "reasoning")
    _GROWING = ("content", "refusal", *_THINKING)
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
            if choice.get("finish_reason"):
                self._finish_reason, self.finished = choice["finish_reason"], True

    def _extend(self, delta: Json) -> Iterator[Delta]:
        for key, value in delta.items():
            if key == "tool_calls":
                for piece in value:
                    self._extend_call(present(piece))
            elif key in self._GROWING or isinstance(value, list):
                extend(self._message, key, value)
            else:
                self._message[key] = value
        # Some servers send the same thinking under both keys.
        yield Delta("thinking", next((delta[k] for k in self._THINKING if delta.get(k)), ""))
        yield Delta("text", delta.get("content") or delta.get("refusal") or "")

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
        return self._shaped([call for _, call in self._in_order()], self._finish_reason)

    def partial(self) -> Json:
        named = [call for _, call in self._in_order() if "id" in call and "function" in call]
        return self._shaped(named, None)
