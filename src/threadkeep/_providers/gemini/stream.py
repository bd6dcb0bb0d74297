"""Assembles a stream of streamGenerateContent, whose chunks each have the shape of a response."""

from collections.abc import Callable, Iterator
from typing import Any

from threadkeep._plain import Json
from threadkeep._providers.gemini.spelling import field, on_the_wire
from threadkeep._providers.stream import Assembler, Delta, extend

NO_REASON = "FINISH_REASON_UNSPECIFIED"
_TEXT_KEYS = frozenset(("text", "thought", "thoughtSignature"))


class GeminiAssembler(Assembler):
    opens_once = False

    def __init__(self) -> None:
        super().__init__()
        self._candidate: Json = {}
        self._parts: list[Json] = []

    @staticmethod
    def opens(field: Callable[[str], Any]) -> bool:
        return _goes_on(field("candidates"))

    @classmethod
    def is_event(cls, value: Json) -> bool:
        return "role" not in value and _goes_on(value.get("candidates"))

    def failure(self, event: Json) -> object:
        return event.get("error")

    def _add(self, event: Json) -> Iterator[Delta]:
        chunk = on_the_wire(event)
        candidates = chunk.pop("candidates", [])
        # Usage is a running total, but a later chunk may leave a figure out.
        if usage := chunk.pop("usageMetadata", None):
            self._response.setdefault("usageMetadata", {}).update(on_the_wire(usage))
        self._response |= chunk
        if field(chunk.get("promptFeedback"), "blockReason"):
            self.finished = True
        for candidate in map(on_the_wire, candidates):
            if candidate.get("index"):
                continue
            for part in field(candidate.pop("content", None), "parts") or ():
                yield self._add_part(on_the_wire(part))
            self._candidate |= candidate
            # The SDK follows a continuation with a further request, in the same stream.
            if candidate.get("finishReason") not in (None, NO_REASON, "CONTINUATION"):
                self.finished = True

    def _add_part(self, part: Json) -> Delta:
        last = self._parts[-1] if self._parts else {}
        delta = Delta("thinking" if part.get("thought") else "text", part.get("text", ""))
        if (
            all("text" in one and _TEXT_KEYS.issuperset(one) for one in (last, part))
            and bool(last.get("thought")) == bool(part.get("thought"))
            and "thoughtSignature" not in last  # a signature ends the text that it signs
        ):
            extend(last, "text", part.pop("text"))
            last |= part
        elif part != {"text": ""}:
            self._parts.append(part)
        return delta

    def whole(self) -> Json:
        if not self._parts and not self._candidate:
            return {"candidates": [], **self._response}
        content = {"role": "model", "parts": self._parts}
        return {"candidates": [{"content": content, **self._candidate}], **self._response}

    def partial(self) -> Json:
        content = {"role": "model", "parts": self._parts}
        return {"candidates": [{"content": content, "finishReason": NO_REASON}], **self._response}


def _goes_on(candidates: object) -> bool:
    """Whether these are a chunk's candidates, with more to come. A whole reply says why it ends."""
    if not isinstance(candidates, list) or not candidates:
        return False
    return field(candidates[0], "content") is not None and not field(candidates[0], "finishReason")
