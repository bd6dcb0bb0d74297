"""The rules of OpenAI's Chat Completions API."""

import re
from collections.abc import Iterator

from .common import (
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

_ID = re.compile(r".{1,40}", re.DOTALL)
_SPEAKER = re.compile(r"[^\s<|\\/>]{1,64}")
_PLAIN = frozenset({"role", "content", "name"})
_MESSAGE_KEYS = {
    "system": _PLAIN,
    "developer": _PLAIN,
    "user": _PLAIN,
    "function": _PLAIN,
    "tool": _PLAIN | {"tool_call_id"},
    "assistant": _PLAIN
    | {"tool_calls", "function_call", "refusal", "audio", "annotations"}
    # Compatible servers return these and take them back.
    | {"reasoning_content", "reasoning"},
}
_ONLY_IN = {"image_url": "user", "input_audio": "user", "file": "user", "refusal": "assistant"}
_WHERE = "in the tool messages straight after it"


def check(request: Json, model: str | None) -> list[str]:
    problems = foreign_parameters("openai-chat", request)
    for key in ("messages", "tools"):
        if isinstance(request.get(key), LIST) and not request[key]:
            problems.append(f"{key}: must not be empty")
    for place, tool in objects("tools", request.get("tools") or [], problems):
        kind = string(tool.get("type"))
        if kind not in tool:
            problems.append(f"{place}: is another format's tool definition")
        elif kind == "function":
            problems += ill_formed(place, "tool name", mapping(tool[kind]).get("name"), TOOL_NAME)
    waiting: dict[str, str] = {}
    ids: list[tuple[str, str]] = []
    for place, message in objects("messages", request.get("messages"), problems):
        problems += _message(place, message)
        if message.get("role") == "tool":
            id = string(message.get("tool_call_id"))
            if waiting.pop(id, None) is None:
                problems.append(f"{place}: result {id!r} answers no open call just before it")
            continue
        problems += unanswered(waiting, _WHERE)
        calls = [(at, string(call.get("id"))) for at, call in _calls(place, message, problems)]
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


def _message(place: str, message: Json) -> list[str]:
    role = string(message.get("role"))
    if role not in _MESSAGE_KEYS:
        return [f"{place}: unknown role {message.get('role')!r}"]
    problems = unknown_keys(place, message, _MESSAGE_KEYS[role])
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


def _calls(place: str, message: Json, problems: list[str]) -> list[Placed]:
    if message.get("tool_calls") is None:
        return []
    if not message["tool_calls"]:
        problems.append(f"{place}.tool_calls: must not be empty")
    calls = objects(f"{place}.tool_calls", message["tool_calls"], problems)
    for at, call in calls:
        problems += ill_formed(at, "tool call id", call.get("id"), _ID)
        if "type" not in call:
            problems.append(f"{at}: needs a type")
        elif call["type"] == "function":
            function = mapping(call.get("function"))
            problems += ill_formed(at, "tool name", function.get("name"), TOOL_NAME)
            if not isinstance(function.get("arguments"), str):
                problems.append(f"{at}: arguments must be a string")
    return calls
