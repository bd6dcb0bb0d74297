"""Checks that more than one provider makes."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

Json = Mapping[str, Any]
Placed = tuple[str, Json]

LIST = (list, tuple)
TOOL_NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")
MAX_CACHE_MARKERS = 4
FRAMEWORK_KEYS = frozenset({"provider_data", "provider_specific_fields"})

_SURROGATE = re.compile("[\ud800-\udfff]")

# Each format's vocabulary, so that one format's words are recognised when they leak into another.
_BLOCK_TYPES = {
    "anthropic": "text image document tool_use tool_result thinking redacted_thinking compaction "
    "server_tool_use web_search_tool_result search_result",
    "converse": "",
    "openai-chat": "text image_url input_audio file refusal",
    "openai-responses": "input_text output_text input_image input_file input_audio refusal message "
    "function_call function_call_output reasoning compaction",
}
_BLOCK_KEYS = {
    "anthropic": "cache_control citations tool_use_id is_error",
    "converse": "cachePoint toolUse toolResult reasoningContent toolUseId",
    "openai-chat": "prompt_cache_breakpoint image_url tool_call_id tool_calls",
    "openai-responses": "prompt_cache_breakpoint image_url annotations logprobs call_id",
}
_PARAMETERS = {
    "anthropic": "messages system tools tool_choice max_tokens cache_control thinking betas "
    "context_management compaction stop_sequences",
    "converse": "messages system toolConfig inferenceConfig modelId additionalModelRequestFields",
    "gemini": "contents config tools toolConfig",
    "openai-chat": "messages tools tool_choice max_tokens max_completion_tokens response_format "
    "prompt_cache_key prompt_cache_options",
    "openai-responses": "input instructions tools tool_choice max_output_tokens context_management "
    "prompt_cache_key prompt_cache_options",
}


def _foreign(words: Mapping[str, str]) -> dict[str, frozenset[str]]:
    everyone = frozenset(" ".join(words.values()).split())
    return {format: everyone - set(own.split()) for format, own in words.items()}


_FOREIGN_TYPES = _foreign(_BLOCK_TYPES)
_FOREIGN_KEYS = _foreign(_BLOCK_KEYS)
_FOREIGN_PARAMETERS = _foreign(_PARAMETERS)
# The SDKs' parsing helpers add these to responses; the APIs do not take them back.
_CLIENT_SIDE_KEYS = frozenset({"parsed_output", "parsed_arguments", "parsed"})


def blank(text: object) -> bool:
    return not isinstance(text, str) or not text or text.isspace()


def string(value: object) -> str:
    return value if isinstance(value, str) else ""


def mapping(value: object) -> Json:
    return value if isinstance(value, (dict, Mapping)) else {}


def objects(place: str, value: object, problems: list[str]) -> list[Placed]:
    """The objects in a list, with their places. Anything else is added to `problems`."""
    if not isinstance(value, LIST):
        problems.append(f"{place}: must be a list")
        return []
    found: list[Placed] = []
    for index, item in enumerate(value):
        if isinstance(item, (dict, Mapping)):
            found.append((f"{place}[{index}]", item))
        else:
            problems.append(f"{place}[{index}]: must be an object")
    return found


def unknown_keys(place: str, value: Json, allowed: frozenset[str]) -> list[str]:
    if allowed.issuperset(value):
        return []
    return [f"{place}: unknown key {key!r}" for key in value if key not in allowed]


def foreign_parameters(format: str, request: Json) -> list[str]:
    foreign = _FOREIGN_PARAMETERS[format]
    return [f"{key}: is another format's parameter" for key in request if key in foreign]


def leaks(format: str, place: str, block: Json) -> list[str]:
    """Problems with a block that should have a `type` of this format and none of another's keys."""
    kind = block.get("type")
    if not isinstance(kind, str):
        return [f"{place}: needs a type"]
    if kind in _FOREIGN_TYPES[format]:
        return [f"{place}: {kind!r} is another format's block type"]
    foreign = _FOREIGN_KEYS[format]
    if foreign.isdisjoint(block) and _CLIENT_SIDE_KEYS.isdisjoint(block):
        return []
    if kind not in _BLOCK_TYPES[format].split():
        return []
    return [
        f"{place}: unknown key {key!r}"
        for key in block
        if key in foreign or (key in _CLIENT_SIDE_KEYS and block[key] is not None)
    ]


def ill_formed(place: str, what: str, value: object, pattern: re.Pattern[str]) -> list[str]:
    if isinstance(value, str) and pattern.fullmatch(value):
        return []
    return [f"{place}: {what} {value!r} must match {pattern.pattern}"]


def repeats(what: str, named: Iterable[tuple[str, str]]) -> Iterator[str]:
    """A problem for each (place, name) whose name came earlier."""
    first: dict[str, str] = {}
    for place, name in named:
        if name and first.setdefault(name, place) != place:
            yield f"{place}: {what} {name!r} is already used at {first[name]}"


def cache_markers(markers: Sequence[tuple[str, object]]) -> Iterator[str]:
    """Check the count and order of (place, TTL) markers, given in prefix order."""
    if len(markers) > MAX_CACHE_MARKERS:
        place = markers[MAX_CACHE_MARKERS][0]
        yield f"{place}: at most {MAX_CACHE_MARKERS} cache markers are allowed, not {len(markers)}"
    after_short = False
    for place, ttl in markers:
        if ttl not in (None, "5m", "1h"):
            yield f"{place}: a cache TTL is '5m' or '1h', not {ttl!r}"
        elif ttl != "1h":
            after_short = True
        elif after_short:
            yield f"{place}: a 1h cache marker must not come after a 5m one"


@dataclass
class Turn:
    """Adjacent messages of one role, which the provider reads as one."""

    place: str
    role: str
    blocks: list[Placed] = field(default_factory=list)


def add_to_turns(turns: list[Turn], place: str, role: str, blocks: list[Placed]) -> None:
    if not turns or turns[-1].role != role:
        turns.append(Turn(place, role))
    turns[-1].blocks += blocks


def unanswered(calls: Mapping[str, str], where: str) -> list[str]:
    return [f"{place}: tool call {id!r} has no result {where}" for id, place in calls.items()]


def unsendable(request: Json, *, bytes_allowed: bool) -> list[str]:
    """Values that cannot be sent as JSON in UTF-8."""
    problems = []
    # A path is a linked list, spelled out only for a bad value: this visits every value sent.
    stack: list[tuple[Any, Any]] = [(request, None)]
    while stack:
        container, path = stack.pop()
        pairs = enumerate(container) if isinstance(container, LIST) else container.items()
        for key, value in pairs:
            if isinstance(key, str) and not key.isascii() and _SURROGATE.search(key):
                problems.append(f"{_spell((path, ascii(key)))}: the key holds a lone surrogate")
            if isinstance(value, str):
                if not value.isascii() and _SURROGATE.search(value):
                    problems.append(f"{_spell((path, key))}: holds a lone surrogate")
            elif isinstance(value, (dict, list, tuple, Mapping)):
                stack.append((value, (path, key)))
            elif isinstance(value, float) and not math.isfinite(value):
                problems.append(f"{_spell((path, key))}: {value} is not a JSON number")
            elif isinstance(value, (bytes, bytearray)) and not bytes_allowed:
                problems.append(f"{_spell((path, key))}: bytes must be sent as base64 text")
    return problems


def _spell(path: Any) -> str:
    steps = []
    while path:
        path, key = path
        steps.append(f"[{key}]" if isinstance(key, int) else f".{key}")
    return "".join(reversed(steps)).lstrip(".")
