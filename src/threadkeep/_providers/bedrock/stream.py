"""Assembles a stream of ConverseStream."""

from collections.abc import Callable, Iterator
from typing import Any

from threadkeep._plain import Json
from threadkeep._providers.fields import without
from threadkeep._providers.stream import Assembler, Delta, extend


class ConverseAssembler(Assembler):
    event_keys = frozenset(
        (
            "messageStart",
            "contentBlockStart",
            "contentBlockDelta",
            "contentBlockStop",
            "messageStop",
        )
    )

    @staticmethod
    def opens(field: Callable[[str], Any]) -> bool:
        return bool(field("messageStart"))

    def _add(self, event: Json) -> Iterator[Delta]:
        if start := event.get("contentBlockStart"):
            self._blocks[start["contentBlockIndex"]] = start["start"]
        elif piece := event.get("contentBlockDelta"):
            yield from self._extend(piece["contentBlockIndex"], piece["delta"])
        elif "messageStop" in event:
            self._response |= event["messageStop"]
            self.finished = True
        elif "metadata" in event:
            self._response |= event["metadata"]

    def _extend(self, index: int, delta: Json) -> Iterator[Delta]:
        block = self._blocks.setdefault(index, {})
        if "text" in delta:
            yield Delta("text", extend(block, "text", delta["text"]))
        elif "toolUse" in delta:
            extend(self._inputs, index, delta["toolUse"]["input"])
        elif "citation" in delta:
            block.setdefault("citations", []).append(delta["citation"])
        elif "toolResult" in delta:
            block["toolResult"].setdefault("content", []).extend(delta["toolResult"])
        elif "image" in delta:
            block.setdefault("image", {}).update(delta["image"])
        elif "reasoningContent" in delta:
            piece, reasoning = delta["reasoningContent"], block.setdefault("reasoningContent", {})
            if "redactedContent" in piece:
                extend(reasoning, "redactedContent", piece["redactedContent"])
                return
            for key, text in piece.items():
                extend(reasoning.setdefault("reasoningText", {"text": ""}), key, text)
            yield Delta("thinking", piece.get("text", ""))

    def _finished_block(self, index: int, block: Json) -> Json:
        if "toolUse" in block:
            return {"toolUse": self._with_input(index, {**block["toolUse"], "input": {}})}
        if "toolResult" in block:
            return {"toolResult": {"content": [], **block["toolResult"]}}
        if "citations" in block:
            cited = [{"text": block.get("text", "")}]
            return {"citationsContent": {"content": cited, "citations": block["citations"]}}
        return block

    def whole(self) -> Json:
        content = [self._finished_block(i, block) for i, block in self._in_order() if block]
        return {"output": {"message": {"role": "assistant", "content": content}}, **self._response}

    def partial(self) -> Json:
        return without(self.whole(), "stopReason")
