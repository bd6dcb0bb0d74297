"""Assembles a stream of the Messages API."""

from collections.abc import Callable, Iterator
from typing import Any

from threadkeep._plain import Json
from threadkeep._providers.fields import without
from threadkeep._providers.stream import Assembler, Delta, extend, present


class AnthropicAssembler(Assembler):
    event_types = ("message_", "content_block_")

    @staticmethod
    def opens(field: Callable[[str], Any]) -> bool:
        return bool(field("type") == "message_start")

    def _add(self, event: Json) -> Iterator[Delta]:
        match event["type"]:
            case "message_start":
                self._response = event["message"]
            case "content_block_start":
                block = self._blocks[event["index"]] = event["content_block"]
                self._response.pop("incomplete_content", None)
                if block["type"] == "text":
                    yield Delta("text", block.get("text", ""))
                elif block["type"] == "fallback":
                    self._response["model"] = block["to"]["model"]
            case "content_block_delta":
                yield from self._extend(event["index"], event["delta"])
            case "content_block_stop" if event.get("incomplete"):
                self._set_aside(event["index"])
            case "message_delta":
                usage = (self._response.get("usage") or {}) | present(event.get("usage") or {})
                late = present(without(event, "type", "delta"))
                kept = present({"container": self._response.get("container")})
                self._response |= {**event["delta"], **kept, **present(event["delta"]), **late}
                self._response["usage"] = usage
            case "message_stop":
                self.finished = True

    def _extend(self, index: int, delta: Json) -> Iterator[Delta]:
        block = self._blocks[index]
        match delta["type"]:
            case "text_delta":
                yield Delta("text", extend(block, "text", delta["text"]))
            case "thinking_delta":
                yield Delta("thinking", extend(block, "thinking", delta["thinking"]))
            case "input_json_delta":
                extend(self._inputs, index, delta["partial_json"])
            case "citations_delta":
                block["citations"] = [*(block.get("citations") or ()), delta["citation"]]
            case "signature_delta" | "compaction_delta":
                block |= present(without(delta, "type"))

    def _set_aside(self, index: int) -> None:
        """The provider keeps a block that it could not finish out of `content`."""
        block = self._blocks.pop(index)
        item = {**without(block, "signature", "input", "id"), "type": f"incomplete_{block['type']}"}
        if block["type"].endswith("tool_use"):
            item |= {"tool_use_id": block["id"], "partial_json": self._inputs.pop(index, "")}
        self._response["incomplete_content"] = [item]

    def whole(self) -> Json:
        content = [self._with_input(index, block) for index, block in self._in_order()]
        return {**self._response, "role": "assistant", "content": content}

    def partial(self) -> Json:
        return {**self.whole(), "stop_reason": None}
