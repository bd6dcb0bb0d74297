"""Reads and writes the messages, responses and requests of Gemini's generateContent API."""

import re
from collections.abc import Sequence
from types import MappingProxyType
from typing import Any

from threadkeep._plain import Json
from threadkeep._providers.base import Format
from threadkeep._providers.fields import each, optional, raw_of, read_role, text_at
from threadkeep._providers.gemini import tools as functions
from threadkeep._providers.gemini.parts import (
    SERVER_PARTS,
    SIGNATURE,
    UNSIGNED,
    answering,
    mime_of,
    read_part,
    write_part,
)
from threadkeep._providers.gemini.profile import GEMINI_PROFILE
from threadkeep._providers.gemini.spelling import field, key_in, on_the_wire, snake
from threadkeep._providers.gemini.stream import NO_REASON, GeminiAssembler
from threadkeep._providers.gemini.tokens import GEMINI_TOKENS
from threadkeep._providers.gemini.usage import read_usage
from threadkeep._providers.parts import (
    Call,
    Media,
    Message,
    Opaque,
    Outcome,
    Part,
    Result,
    Role,
    Stop,
    Tool,
)
from threadkeep._providers.profile import Rules

_ROLES: dict[str, Role] = {
    "user": "user",
    "model": "assistant",
    "system": "system",
    "tool": "user",
    "function": "user",
}
_REFUSED = re.compile(r"SAFETY|RECITATION|BLOCKLIST|PROHIBITED|SPII|ARMOR|LANGUAGE|ESCALATION|PUP_")
_TAKEN = re.compile(r"image/(png|jpeg|webp|hei[cf])|(audio|video|text)/.+|application/pdf")
_TAKEN_IN_RESULTS = ("image/png", "image/jpeg", "image/webp", "application/pdf", "text/plain")
_LOST_SIGNATURE = "a thought signature is private to its provider"


class Gemini(Format):
    name = "gemini"
    code = 4
    assembler = GeminiAssembler
    profile = GEMINI_PROFILE
    token_profile = GEMINI_TOKENS
    messages_key = telling_key = "contents"
    strict_turns = True
    pairs_by_name = True
    draws = True
    flags_errors = True
    system_messages = "never"
    read_blocks = ("functionCall", "functionResponse", "inlineData", "fileData")
    opaque_blocks = (*SERVER_PARTS, SIGNATURE)
    beside_text = MappingProxyType(dict.fromkeys((SIGNATURE, snake(SIGNATURE)), _LOST_SIGNATURE))

    def claims(self, item: Json) -> bool:
        parts = item.get("parts")
        if type(parts) is not list or item.get("content") is not None:
            return False
        # Other libraries have parts too, and tag each with its kind.
        return not any(type(p) is dict and p.keys() & {"type", "part_kind"} for p in parts)

    def is_response(self, value: Json) -> bool:
        keys = ("candidates", "promptFeedback", "usageMetadata")
        is_message = value.keys() & {"role", "content", "type"}
        return not is_message and any(field(value, key) is not None for key in keys)

    def items_of(self, response: Json) -> list[Json]:
        content = optional(_candidate(response), "content", dict) or {}
        return [{**content, "role": "model", "parts": content.get("parts") or []}]

    def outcome(self, response: Json, message: Message) -> Outcome:
        stop, model = _stop(response, message), text_at(on_the_wire(response), "modelVersion")
        usage, prompt = read_usage(response, _candidate(response))
        return Outcome(stop, usage, model, prompt)

    def seal_beside(self, part: Part) -> str | bytes | None:
        seal = field(part.raw, SIGNATURE)
        return seal if isinstance(seal, str | bytes) else None

    def read(self, item: Json) -> Message:
        role = "user" if item.get("role") is None else read_role(item, _ROLES)
        return Message(role, each(item, "parts", read_part), text_at(item, "name"), item)

    def keys_read(self, item: Json) -> tuple[str, ...]:
        return "role", "parts", "name"

    def write(self, message: Message) -> list[Json]:
        role = "model" if message.role == "assistant" else message.role
        # A model may answer with nothing when results share their turn with anything else.
        rest = [part for part in message.parts if not isinstance(part, Result)]
        turns: list[Sequence[Part]] = [message.results, rest]
        return [{"role": role, "parts": list(map(write_part, parts))} for parts in turns if parts]

    def accepts(self, media: Media) -> bool:
        is_there = bool(media.content) or (media.url or "").startswith(("https://", "gs://"))
        return is_there and bool(_TAKEN.fullmatch(mime_of(media) or ""))

    def takes_back(self, media: Media) -> bool:
        return media.data is None or bool(media.data and media.mime)

    def tidy(self, message: Message) -> Message:
        # Vertex AI reports some steps as a part with only a signature, and refuses them back.
        parts = [p for p in message.parts if not _is_signature(p) or "text" in raw_of(p)]
        return message.having([] if all(map(_is_signature, parts)) else parts)

    def finish(self, messages: list[Message], used: set[str]) -> list[Message]:
        """Name each result after its call, and put a turn's results in the order of the calls."""
        finished = []
        calls: list[Call] = []
        for message in messages:
            if message.role == "assistant":
                calls = message.calls
            elif results := {result.id: result for result in message.results}:
                answers = [answering(call, results[call.id]) for call in calls]
                rest = [part for part in message.parts if not isinstance(part, Result)]
                message = message.having([*answers, *rest])
            finished.append(message)
        return finished

    def split_tool(self, tool: Json) -> list[Json]:
        return functions.split(tool)

    def read_tool(self, tool: Json) -> Tool | None:
        return functions.read(tool)

    def write_tool(self, tool: Tool) -> Json:
        return functions.write(tool)

    def is_hosted_tool(self, tool: Json) -> bool:
        given = [value for value in tool.values() if value is not None]
        return bool(given) and all(isinstance(value, dict | list) for value in given)

    def request(self, system: Sequence[Message], tools: Any, messages: list[Json]) -> Json:
        config: Json = {}
        if parts := [write_part(part) for message in system for part in message.parts]:
            config["system_instruction"] = {"parts": parts}
        if tools:
            config["tools"] = functions.joined(tools)
        return {"contents": messages, "config": config}

    def system_texts(self, request: Json) -> list[str]:
        system = field(request.get("config") or request, "systemInstruction")
        if isinstance(system, str):
            return [system]
        return [block["text"] for block in self.system_blocks(system) or ()]

    def system_blocks(self, system: object) -> list[Json] | None:
        parts = field(system, "parts")
        if type(parts) is not list or any(text_at(part, "text") is None for part in parts):
            return None
        return [{"text": part["text"]} for part in parts]

    def tools_in(self, request: Json) -> Any:
        return field(request.get("config") or request, "tools")

    def apply_rules(self, request: Json, rules: Rules) -> None:
        contents = []
        for content in request["contents"]:
            contents.append(content)
            parts = content["parts"]
            call = next((part for part in parts if field(part, "functionCall")), None)
            # Only the current turn is checked, but signing every turn keeps the prefix still.
            if call and rules.signs_calls and not field(call, SIGNATURE):
                call[key_in(call, SIGNATURE)] = UNSIGNED
            if moved := [media for part in parts for media in _take_out_media(part, rules)]:
                contents.append({"role": "user", "parts": moved})
        request["contents"] = contents


def _candidate(response: Json) -> Json:
    return each(response, "candidates", lambda one: one)[0] if response.get("candidates") else {}


def _stop(response: Json, message: Message) -> Stop | None:
    if field(field(response, "promptFeedback"), "blockReason"):
        return "refused"
    reason = field(_candidate(response), "finishReason")
    if not isinstance(reason, str) or reason == NO_REASON:
        return None
    if reason == "STOP":
        return "wants_tools" if message.calls else "finished"
    return "refused" if _REFUSED.search(reason) else "cut_off"


def _is_signature(part: Part) -> bool:
    return isinstance(part, Opaque) and part.type == SIGNATURE


def _take_out_media(part: Json, rules: Rules) -> list[Json]:
    """Remove the attachments that this model does not take inside a result, and label them."""
    result = field(part, "functionResponse")
    if not result or "parts" not in result:
        return []
    kept: list[Json] = []
    moved: list[Json] = []
    for media in result["parts"]:
        inline = field(media, "inlineData")
        fits = field(inline, "mimeType") in _TAKEN_IN_RESULTS if inline else _is_stored(media)
        (kept if rules.nests_result_media and fits else moved).append(media)
    del result["parts"]
    if kept:
        result["parts"] = kept
    return [{"text": f"Attached to the result of {result['name']}:"}, *moved] if moved else []


def _is_stored(media: Json) -> bool:
    """Whether it is in Cloud Storage. Only Vertex AI reads that, and takes a URI in a result."""
    return str(field(field(media, "fileData"), "fileUri")).startswith("gs://")
