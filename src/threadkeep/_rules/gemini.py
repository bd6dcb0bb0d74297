"""The rules of Gemini's generateContent API, for the SDK's arguments and for the wire's body."""

import re
from collections.abc import Iterator, Mapping

from .common import (
    LIST,
    Json,
    Placed,
    Turn,
    add_to_turns,
    foreign_parameters,
    ill_formed,
    mapping,
    objects,
    repeats,
    string,
    unknown_keys,
)

_NAME = re.compile(r"[a-zA-Z_][a-zA-Z0-9_.:-]{0,127}")
_BEFORE_3 = re.compile(r"gemini-[12]\b|gemma")
_DATA = (
    *("functionCall", "functionResponse", "inlineData", "fileData", "text"),
    *("executableCode", "codeExecutionResult", "toolCall", "toolResponse"),
)
_OTHERS_KEYS = ("type", "cacheControl", "cachePoint", "toolUse", "toolResult", "reasoningContent")
_ONLY_IN = {"functionCall": "model", "functionResponse": "user"}


def fields(value: object) -> Json:
    """An object's own fields in camelCase, without nulls. The API takes snake_case as well."""
    return {
        re.sub(r"_([a-z])", lambda letter: letter[1].upper(), key) if "_" in key else key: member
        for key, member in mapping(value).items()
        if member is not None
    }


def check(request: Json, model: str | None) -> list[str]:
    problems = foreign_parameters("gemini", request)
    settings = {**fields(request), **fields(request.get("config"))}
    is_current = not _BEFORE_3.search(model or "")
    _tools(settings.get("tools", []), problems)
    if settings.get("cachedContent"):
        held = (key for key in ("systemInstruction", "tools", "toolConfig") if settings.get(key))
        problems += [f"{key}: belongs in the cache when cachedContent is set" for key in held]
    turns = _turns(request.get("contents"), is_current, problems)
    if turns and turns[-1].role != "user":
        problems.append(f"{turns[-1].place}: the last message must be the user's")
    if turns and _bodies(turns[0], "functionCall"):
        problems.append(f"{turns[0].place}: a function call must follow a user's turn")
    problems += _pairing(turns)
    if is_current:
        problems += _signatures(turns)
    return problems


def _tools(tools: object, problems: list[str]) -> None:
    names = []
    for place, given in objects(
        "tools", [tools] if isinstance(tools, Mapping) else tools, problems
    ):
        tool = fields(given)
        if not tool or tool.keys() & {"type", "name", "toolSpec"}:
            problems.append(f"{place}: must hold functionDeclarations or one of Google's tools")
        declared = tool.get("functionDeclarations", [])
        for at, function in objects(f"{place}.functionDeclarations", declared, problems):
            problems += ill_formed(at, "tool name", function.get("name"), _NAME)
            if fields(function).keys() >= {"parameters", "parametersJsonSchema"}:
                problems.append(f"{at}: parameters and parametersJsonSchema exclude each other")
            names.append((at, string(function.get("name"))))
    problems += repeats("tool name", names)


def _turns(contents: object, is_current: bool, problems: list[str]) -> list[Turn]:
    turns: list[Turn] = []
    if isinstance(contents, LIST) and not contents:
        problems.append("contents: must not be empty")
    for place, content in objects("contents", contents, problems):
        role = content.get("role") or "user"
        if role not in ("user", "model"):
            problems.append(f"{place}: unknown role {role!r}")
            continue
        problems += unknown_keys(place, content, frozenset({"role", "parts"}))
        listed = objects(f"{place}.parts", content.get("parts"), problems)
        parts = [(at, fields(part)) for at, part in listed]
        if all(part == {"text": ""} for _, part in parts):
            problems.append(f"{place}: parts must not be empty")
        for at, part in parts:
            problems += _part(at, part, role, is_current)
        add_to_turns(turns, place, role, parts)
    return turns


def _part(place: str, part: Json, role: str, is_current: bool) -> Iterator[str]:
    yield from (f"{place}: {key!r} is another format's key" for key in _OTHERS_KEYS if key in part)
    held = [key for key in _DATA if key in part]
    if len(held) > 1 or part.keys() <= {"thought", "thoughtSignature"}:
        yield f"{place}: a part must hold exactly one kind of data"
    kind = held[0] if held else ""
    body = fields(part.get(kind))
    if kind in _ONLY_IN:
        if role != _ONLY_IN[kind]:
            yield f"{place}: a {kind} belongs only in a {_ONLY_IN[kind]} message"
        if not string(body.get("name")):
            yield f"{place}: a {kind} needs its function's name"
    if kind == "functionCall" and not isinstance(body.get("args", {}), Mapping):
        yield f"{place}: args must be an object"
    elif kind == "functionResponse":
        if not isinstance(body.get("response"), Mapping):
            yield f"{place}: response must be an object"
        if body.get("parts") and not is_current:
            yield f"{place}: only Gemini 3 and later take media inside a function's response"
        if not body.get("parts") and _has_reference(body.get("response")):
            yield f"{place}: a $ref in a response must name one of its parts"
    elif kind == "inlineData" and not (body.get("data") and body.get("mimeType")):
        yield f"{place}: inlineData needs data and a mimeType"
    elif kind == "fileData" and not body.get("fileUri"):
        yield f"{place}: fileData needs a fileUri"


def _has_reference(value: object) -> bool:
    if isinstance(value, Mapping):
        return "$ref" in value or any(map(_has_reference, value.values()))
    return isinstance(value, LIST) and any(map(_has_reference, value))


def _bodies(turn: Turn, kind: str) -> list[Placed]:
    return [(place, mapping(part[kind])) for place, part in turn.blocks if kind in part]


def _pairing(turns: list[Turn]) -> Iterator[str]:
    waiting: list[Placed] = []
    for turn in [*turns, Turn("", "")]:
        for place, result in _bodies(turn, "functionResponse"):
            if call := next((one for one in waiting if _answers(result, one[1])), None):
                waiting.remove(call)
            else:
                yield f"{place}: the response answers no open call in the previous message"
        for place, body in waiting:
            yield f"{place}: the call of {body.get('name')!r} has no response in the next message"
        waiting = _bodies(turn, "functionCall")


def _answers(result: Json, call: Json) -> bool:
    ids = result.get("id"), call.get("id")
    return result.get("name") == call.get("name") and (not all(ids) or ids[0] == ids[1])


def _signatures(turns: list[Turn]) -> Iterator[str]:
    """Each step since the user last spoke needs a signature on its first call."""
    for turn in reversed(turns):
        if turn.role == "user" and not _bodies(turn, "functionResponse"):
            return
        calls = [(place, part) for place, part in turn.blocks if "functionCall" in part]
        if calls and not calls[0][1].get("thoughtSignature"):
            yield f"{calls[0][0]}: the function call is missing a thought_signature"
