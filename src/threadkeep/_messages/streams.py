"""Puts stream events together into the response that an unstreamed call would have given."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from threadkeep._errors import InputError
from threadkeep._plain import Json, Refusal, plain
from threadkeep._providers.base import without
from threadkeep._providers.registry import FormatName

_NO_SENSE = (LookupError, TypeError, AttributeError, ValueError)
_OPENING_TYPES: dict[str, FormatName] = {
    "message_start": "anthropic",
    "chunk": "openai-chat",
    "response.created": "openai-responses",
}


class Delta(NamedTuple):
    """The next piece of a streamed reply."""

    kind: Literal["text", "thinking"]
    text: str


def assemble(events: Sequence[object], *, incomplete: bool) -> Json | None:
    """The response that a caller's list of events adds up to. None if it lists something else."""
    if not events or (format := _opened_by(events[0])) is None:
        return None
    assembler = assembler_for(format)
    for index, given in enumerate(events):
        if format == "openai-chat" and hasattr(given, "type"):
            # The SDK's stream() helper wraps each chunk, and adds events of its own.
            given = getattr(given, "chunk", {})
        event, had_ended = plain(given, f"events[{index}]"), assembler.finished
        try:
            if type(event) is not dict or _is_message(event):
                raise Refusal("is not an event of the stream. Append it on its own.")
            # Any of Chat's chunks might open a stream.
            reopens = index and format != "openai-chat" and _opened_by(event)
            if reopens or (assembler.take(event) and had_ended):
                raise Refusal("belongs to another reply. Append each stream's events on their own.")
        except Refusal as refusal:
            raise refusal.as_error(f"events[{index}]") from None
    if not (assembler.finished or incomplete):
        raise InputError(
            "These events stop before the end of their reply. Read the stream to its end, or, if "
            "it broke off, keep what has arrived with incomplete=True."
        )
    try:
        return assembler.response(whole=assembler.finished)
    except Refusal as refusal:
        raise refusal.as_error("The stream") from None


def _opened_by(event: object) -> FormatName | None:
    def field(name: str) -> Any:
        return event.get(name) if isinstance(event, Mapping) else getattr(event, name, None)

    if field("role"):
        return None
    if field("messageStart"):
        return "converse"
    # Azure opens with a chunk that has neither a kind nor a choice.
    if field("object") == "chat.completion.chunk" or (field("object"), field("choices")) == (
        "",
        [],
    ):
        return "openai-chat"
    return _OPENING_TYPES.get(kind) if isinstance(kind := field("type"), str) else None


def _is_message(item: Json) -> bool:
    return "role" in item or str(item.get("type")).endswith(("_call", "_call_output"))


class Assembler(ABC):
    """Events and fields that it does not know are skipped or kept, never refused."""

    def __init__(self) -> None:
        self.begun = False
        self.finished = False
        self._response: Json = {}
        self._blocks: dict[int, Json] = {}
        self._inputs: dict[int, str] = {}  # the JSON text of tool inputs, by block

    def take(self, event: Json) -> list[Delta]:
        """Keeps and changes the event. Raises Refusal if it makes no sense."""
        try:
            deltas = [delta for delta in self._add(event) if delta.text]
        except _NO_SENSE as error:
            raise Refusal(f"is malformed or out of order ({error!r:.200}).") from None
        if not all(isinstance(delta.text, str) for delta in deltas):
            raise Refusal("is malformed: its text is not a string.")
        self.begun = True
        return deltas

    def response(self, *, whole: bool) -> Json:
        """Raises Refusal if the events, each of which made sense, do not fit together."""
        try:
            return self.whole() if whole else self.partial()
        except _NO_SENSE as error:
            raise Refusal(f"has events that do not fit together ({error!r:.200}).") from None

    @abstractmethod
    def _add(self, event: Json) -> Iterator[Delta]: ...

    @abstractmethod
    def whole(self) -> Json: ...

    @abstractmethod
    def partial(self) -> Json:
        """What has arrived, as a response that does not say how it ended."""

    def _in_order(self) -> list[tuple[int, Json]]:
        return sorted(self._blocks.items())

    def _with_input(self, index: int, call: Json) -> Json:
        """Text that is not a JSON object stays text, so that the call cannot pass as valid."""
        if not (text := self._inputs.get(index, "").strip()):
            return call
        try:
            value = json.loads(text)
        except (ValueError, RecursionError):
            value = text
        return {**call, "input": value if isinstance(value, dict) else text}


class _Anthropic(Assembler):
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
                usage = (self._response.get("usage") or {}) | _given(event.get("usage") or {})
                late = _given(without(event, "type", "delta"))
                self._response |= {**event["delta"], **late, "usage": usage}
            case "message_stop":
                self.finished = True

    def _extend(self, index: int, delta: Json) -> Iterator[Delta]:
        block = self._blocks[index]
        match delta["type"]:
            case "text_delta":
                yield Delta("text", _append(block, "text", delta["text"]))
            case "thinking_delta":
                yield Delta("thinking", _append(block, "thinking", delta["thinking"]))
            case "input_json_delta":
                _append(self._inputs, index, delta["partial_json"])
            case "citations_delta":
                block["citations"] = [*(block.get("citations") or ()), delta["citation"]]
            case "signature_delta" | "compaction_delta":
                block |= _given(without(delta, "type"))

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


class _Converse(Assembler):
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
            yield Delta("text", _append(block, "text", delta["text"]))
        elif "toolUse" in delta:
            _append(self._inputs, index, delta["toolUse"]["input"])
        elif "citation" in delta:
            block.setdefault("citations", []).append(delta["citation"])
        elif "toolResult" in delta:
            block["toolResult"].setdefault("content", []).extend(delta["toolResult"])
        elif "image" in delta:
            block.setdefault("image", {}).update(delta["image"])
        elif "reasoningContent" in delta:
            piece, reasoning = delta["reasoningContent"], block.setdefault("reasoningContent", {})
            if "redactedContent" in piece:
                _append(reasoning, "redactedContent", piece["redactedContent"])
                return
            for key, text in piece.items():
                _append(reasoning.setdefault("reasoningText", {"text": ""}), key, text)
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


class _Chat(Assembler):
    _THINKING = ("reasoning_content", "reasoning")
    _GROWING = ("content", "refusal", *_THINKING)

    def __init__(self) -> None:
        super().__init__()
        self._message: Json = {"role": "assistant", "content": None}
        self._finish_reason: str | None = None
        self._renumbered: dict[int | None, int] = {}

    def _add(self, event: Json) -> Iterator[Delta]:
        self._response |= _given(without(event, "choices", "obfuscation"))
        for choice in event.get("choices") or ():
            if choice.get("index"):
                continue
            yield from self._extend(_given(choice.get("delta") or {}))
            if choice.get("finish_reason"):
                self._finish_reason, self.finished = choice["finish_reason"], True

    def _extend(self, delta: Json) -> Iterator[Delta]:
        for key, value in delta.items():
            if key == "tool_calls":
                for piece in value:
                    self._extend_call(_given(piece))
            elif key in self._GROWING or isinstance(value, list):
                _append(self._message, key, value)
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
        if function := _given(piece.get("function") or {}):
            held = call.setdefault("function", {"name": "", "arguments": ""})
            held["name"] = function.get("name") or held["name"]
            _append(held, "arguments", function.get("arguments", ""))

    def _shaped(self, calls: list[Json], finish_reason: str | None) -> Json:
        message = {**self._message, **({"tool_calls": calls} if calls else {})}
        choice = {"index": 0, "message": message, "finish_reason": finish_reason}
        return {**self._response, "object": "chat.completion", "choices": [choice]}

    def whole(self) -> Json:
        return self._shaped([call for _, call in self._in_order()], self._finish_reason)

    def partial(self) -> Json:
        named = [call for _, call in self._in_order() if "id" in call and "function" in call]
        return self._shaped(named, None)


class _Responses(Assembler):
    """The last event holds the whole response. Items are followed in case it never comes."""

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
            _append(self._item_of(event), "arguments", event["delta"])
        elif kind == "content_part.added":
            _append(self._item_of(event), "content", [event["part"]])
        elif kind in ("output_text.delta", "refusal.delta"):
            if parts := self._item_of(event).get("content"):
                _append(parts[-1], "refusal" if kind == "refusal.delta" else "text", event["delta"])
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


_ASSEMBLERS: dict[FormatName, type[Assembler]] = {
    "anthropic": _Anthropic,
    "converse": _Converse,
    "openai-chat": _Chat,
    "openai-responses": _Responses,
}


def assembler_for(format: FormatName) -> Assembler:
    return _ASSEMBLERS[format]()


def _append(holder: dict[Any, Any], key: str | int, piece: Any) -> Any:
    # With no other reference to it, a string grows in place instead of being copied each time.
    held, holder[key] = holder.get(key), None
    if held:
        held += piece
    holder[key] = held or piece
    return piece


def _given(fields: Json) -> Json:
    return {key: value for key, value in fields.items() if value is not None}
