"""Assembles a stream of the Responses API.

The last event holds the whole response. Items are followed in case it never comes.
"""

from collections.abc import Callable, Iterator
from typing import Any

from threadkeep._plain import Json
from threadkeep._providers.fields import without
from threadkeep._providers.stream import Assembler, Delta, extend


class ResponsesAssembler(Assembler):
    event_types = ("response.",)

    @staticmethod
    def opens(field: Callable[[str], Any]) -> bool:
        return bool(field("type") == "response.created")

    @classmethod
    def is_event(cls, value: Json) -> bool:
        kind = value.get("type") or value.get("object")
        return kind != "response.compaction" and super().is_event(value)

    def failure(self, event: Json) -> object:
        if event.get("type") != "response.failed":
            return super().failure(event)
        response = event.get("response")
        problem = response.get("error") if isinstance(response, dict) else None
        return problem or "no reason was given"

    def _add(self, event: Json) -> Iterator[Delta]:
        kind = event["type"].removeprefix("response.")
        if "response" in event:
            self._response = event["response"]
            self.finished = kind in ("completed", "incomplete")
        elif kind == "output_item.added":
            # Its seal may be incomplete until the item is done.
            item = without(event["item"], "encrypted_content")
            self._blocks[event.get("output_index", len(self._blocks))] = item
        elif kind == "output_item.done":
            self._blocks[event.get("output_index", max(len(self._blocks) - 1, 0))] = event["item"]
        elif kind in ("reasoning_summary_text.delta", "reasoning_text.delta"):
            yield Delta("thinking", event["delta"])
        elif kind == "function_call_arguments.delta":
            extend(self._item_of(event), "arguments", event["delta"])
        elif kind == "content_part.added":
            extend(self._item_of(event), "content", [event["part"]])
        elif kind in ("output_text.delta", "refusal.delta"):
            if parts := self._item_of(event).get("content"):
                extend(parts[-1], "refusal" if kind == "refusal.delta" else "text", event["delta"])
            yield Delta("text", event["delta"])

    def _item_of(self, event: Json) -> Json:
        return self._blocks.get(event.get("output_index", len(self._blocks) - 1), {})

    def whole(self) -> Json:
        streamed = [item for _, item in self._in_order()]
        sealed = {item.get("id"): item for item in streamed if item.get("encrypted_content")}
        output = [sealed.get(i.get("id"), i) for i in self._response.get("output") or streamed]
        return {**self._response, "output": output}

    def partial(self) -> Json:
        # Reasoning and compaction can be replayed only once they are sealed.
        items = [
            item
            for _, item in self._in_order()
            if item.get("type") not in ("reasoning", "compaction") or item.get("encrypted_content")
        ]
        return {**self._response, "status": "in_progress", "output": items}
