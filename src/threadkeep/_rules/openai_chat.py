"""The rules of OpenAI's Chat Completions API."""

import json
import re
from collections.abc import Callable, Iterator

from .common import (
    FRAMEWORK_KEYS,
    LIST,
    TOOL_NAME,
    Json,
    Placed,
    foreign_parameters,
    ill_formed,
    leaks,
    mapping,
    objects,
    repeats,
    string,
    unanswered,
    unknown_keys,
)
from .vendors import Vendor, vendor_of

_ID = r".{1,40}"
_REASONING = frozenset({"reasoning_content", "reasoning", "reasoning_details", "reasoning_text"})
# What compatible servers take in a message or as a parameter.
_EXTENSIONS = frozenset(
    {"prefix", "extra_content", "thought_signature", "partial", "thinking", "cache_control"}
)
_SPEAKER = re.compile(r"[^\s<|\\/>]{1,64}")
_PLAIN = frozenset({"role", "content", "name"})
_MESSAGE_KEYS = {
    "system": _PLAIN,
    "developer": _PLAIN,
    "user": _PLAIN,
    "function": _PLAIN,
    "tool": _PLAIN | {"tool_call_id"},
    "assistant": _PLAIN | {"tool_calls", "function_call", "refusal", "audio", "annotations"},
}
_ONLY_IN = {"image_url": "user", "input_audio": "user", "file": "user", "refusal": "assistant"}
_WHERE = "in the tool messages straight after it"


def check(request: Json, model: str | None) -> list[str]:
    vendor = vendor_of(model)
    if vendor.extends:
        request = _without_extensions(request)
    problems = foreign_parameters("openai-chat", request)
    for key in ("messages", "tools"):
        if isinstance(request.get(key), LIST) and not request[key]:
            problems.append(f"{key}: must not be empty")
    if mapping(request.get("prompt_cache_options")).get("ttl", "30m") != "30m":
        problems.append("prompt_cache_options: the only ttl of Chat Completions is '30m'")
    if request.get("max_tokens") is not None and not vendor.takes_max_tokens:
        problems.append("max_tokens: is not supported with this model; use max_completion_tokens")
    for place, tool in objects("tools", request.get("tools") or [], problems):
        kind = string(tool.get("type"))
        if kind not in tool:
            problems.append(f"{place}: is another format's tool definition")
        elif kind == "function":
            problems += ill_formed(place, "tool name", mapping(tool[kind]).get("name"), TOOL_NAME)
    waiting: dict[str, str] = {}
    ids: list[tuple[str, str]] = []
    messages = objects("messages", request.get("messages"), problems)
    problems += _order(messages, vendor)
    for place, message in messages:
        problems += _message(place, message, vendor)
        if message.get("role") == "tool":
            id = string(message.get("tool_call_id"))
            if waiting.pop(id, None) is None:
                problems.append(f"{place}: result {id!r} answers no open call just before it")
            continue
        problems += unanswered(waiting, _WHERE)
        calls = [
            (at, string(call.get("id"))) for at, call in _calls(place, message, vendor, problems)
        ]
        waiting = {id: at for at, id in calls}
        ids += calls
    return [*problems, *unanswered(waiting, _WHERE), *repeats("tool call id", ids)]


def cache_breakpoint(place: str, part: Json) -> Iterator[str]:
    """Any number may be sent: the provider writes only the latest four."""
    if part.get("prompt_cache_breakpoint") is None:
        return
    marker = mapping(part["prompt_cache_breakpoint"])
    if marker.get("mode") != "explicit":
        yield f"{place}: a prompt_cache_breakpoint must have the mode 'explicit'"
    if marker.get("ttl", "30m") not in ("30m", "12h"):
        yield f"{place}: a cache TTL is '30m' or '12h', not {marker['ttl']!r}"


def arguments(place: str, given: object, vendor: Vendor) -> Iterator[str]:
    if not isinstance(given, str):
        yield f"{place}: arguments must be a string"
    elif vendor.parses_arguments:
        try:
            is_object = isinstance(json.loads(given), dict)
        except (ValueError, RecursionError):
            is_object = False
        if not is_object:
            yield f"{place}: arguments must be a JSON object"


def _without_extensions(request: Json) -> Json:
    """The request without what compatible servers take and OpenAI does not."""

    def each(holder: Json, key: str, change: Callable[[Json], Json | None]) -> Json:
        if not isinstance(holder.get(key), LIST):
            return holder
        changed = [change(one) if isinstance(one, dict) else one for one in holder[key]]
        return {**holder, key: [one for one in changed if one is not None]}

    def tool(given: Json) -> Json | None:
        if "function" in given:
            return {"type": "function", **given}
        is_servers_own = given.get("type") not in (None, "function") and "name" not in given
        return None if is_servers_own else given

    def block(given: Json) -> Json:
        if given.get("type") == "thinking" and isinstance(given.get("thinking"), LIST):
            return {"type": "text", "text": ""}
        if isinstance(given.get("image_url"), str):
            return {**given, "image_url": {"url": given["image_url"]}}
        return {k: v for k, v in given.items() if k != "cache_control" and v is not None}

    def message(given: Json) -> Json:
        kept = {k: v for k, v in given.items() if k not in _EXTENSIONS and v not in (None, [])}
        typed = each(kept, "tool_calls", lambda call: {"type": "function", **call})
        return each(typed, "content", block)

    plain = each(each(request, "tools", tool), "messages", message)
    return {k: v for k, v in plain.items() if k not in _EXTENSIONS and (k != "tools" or v)}


def _order(messages: list[Placed], vendor: Vendor) -> Iterator[str]:
    roles = [message.get("role") for _, message in messages]
    asked = max((index for index, role in enumerate(roles) if role == "user"), default=-1)
    for index, (place, message) in enumerate(messages):
        if vendor.reply_after_results and roles[index - 1 : index + 1] == ["tool", "user"]:
            yield f"{place}: unexpected role 'user' after role 'tool'"
        if vendor.one_system and index and roles[index] == "system":
            yield f"{place}: the system message must be at the beginning"
        if not vendor.developer_role and roles[index] == "developer":
            yield f"{place}: unknown role 'developer'"
        if index < asked or not (calls := objects(place, message.get("tool_calls"), [])):
            continue
        if vendor.needs_reasoning and message.get("reasoning_content") is None:
            yield f"{place}: the reasoning_content of a tool call must be passed back"
        if vendor.signs_calls and not calls[0][1].get("extra_content"):
            yield f"{place}: the first call is missing a thought_signature"


def _message(place: str, message: Json, vendor: Vendor) -> list[str]:
    role = string(message.get("role"))
    if role not in _MESSAGE_KEYS:
        return [f"{place}: unknown role {message.get('role')!r}"]
    reasoning = _REASONING if role == "assistant" and vendor.takes_reasoning else ()
    problems = unknown_keys(place, message, _MESSAGE_KEYS[role].union(reasoning))
    if message.get("name") is not None:
        problems += ill_formed(place, "name", message["name"], _SPEAKER)
    content = message.get("content")
    if content is None:
        others = ("tool_calls", "function_call", "refusal", "audio")
        if role != "function" and not any(message.get(key) for key in others):
            problems.append(f"{place}: content must not be null")
    elif not isinstance(content, str):
        if not content:
            problems.append(f"{place}: content must not be empty")
        for at, part in objects(f"{place}.content", content, problems):
            problems += _part(at, part, role)
    return problems


def _part(place: str, part: Json, role: str) -> Iterator[str]:
    yield from leaks("openai-chat", place, part)
    yield from cache_breakpoint(place, part)
    kind = string(part.get("type"))
    if _ONLY_IN.get(kind, role) != role:
        yield f"{place}: {kind} parts belong only in {_ONLY_IN[kind]} messages"
    if kind == "text" and not isinstance(part.get("text"), str):
        yield f"{place}: text must be a string"
    elif kind == "image_url" and not mapping(part.get("image_url")).get("url"):
        yield f"{place}: image_url must be an object holding a url"
    elif kind == "file":
        file = mapping(part.get("file"))
        if not (file.get("file_id") or (file.get("file_data") and file.get("filename"))):
            yield f"{place}: a file needs a file_id, or file_data and a filename"


def _calls(place: str, message: Json, vendor: Vendor, problems: list[str]) -> list[Placed]:
    if message.get("tool_calls") is None:
        return []
    if not message["tool_calls"]:
        problems.append(f"{place}.tool_calls: must not be empty")
    calls = objects(f"{place}.tool_calls", message["tool_calls"], problems)
    pattern = re.compile(vendor.call_id or _ID, re.DOTALL)
    for at, call in calls:
        problems += ill_formed(at, "tool call id", call.get("id"), pattern)
        problems += [f"{at}: unknown key {key!r}" for key in FRAMEWORK_KEYS.intersection(call)]
        if "type" not in call:
            problems.append(f"{at}: needs a type")
        elif call["type"] == "function":
            function = mapping(call.get("function"))
            problems += ill_formed(at, "tool name", function.get("name"), TOOL_NAME)
            problems += arguments(at, function.get("arguments"), vendor)
    return calls
