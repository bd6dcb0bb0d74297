"""The rules of OpenAI's Responses API."""

import re
from collections.abc import Iterator

from .common import (
    FRAMEWORK_KEYS,
    LIST,
    TOOL_NAME,
    Json,
    Placed,
    blank,
    foreign_parameters,
    ill_formed,
    leaks,
    objects,
    repeats,
    string,
    unanswered,
    unknown_keys,
)
from .openai_chat import arguments, cache_breakpoint
from .vendors import Vendor, vendor_of

_FORMAT = "openai-responses"
_CALL_ID = r".{1,64}"
_MESSAGE_KEYS = frozenset({"type", "role", "content", "id", "status", "phase"})
_ID_PREFIXES = {"message": "msg", "function_call": "fc", "reasoning": "rs"}
_CALLS = ("function_call", "custom_tool_call", "computer_call", "shell_call", "apply_patch_call")
_OUTPUT_OF = {call: f"{call}_output" for call in _CALLS} | {
    "tool_search_call": "tool_search_output",
    "mcp_approval_request": "mcp_approval_response",
}
_INPUT_PARTS = ("input_text", "input_image", "input_file", "input_audio")
_OUTPUT_PARTS = ("output_text", "refusal")


def check(request: Json, model: str | None) -> list[str]:
    vendor, problems = vendor_of(model), foreign_parameters(_FORMAT, request)
    if not isinstance(request.get("instructions") or "", str):
        problems.append("instructions: must be a string")
    for place, tool in objects("tools", request.get("tools") or [], problems):
        if "type" not in tool or "function" in tool or "input_schema" in tool:
            problems.append(f"{place}: is another format's tool definition")
        elif tool["type"] == "function":
            problems += ill_formed(place, "tool name", tool.get("name"), TOOL_NAME)
    management = request.get("context_management") or []
    for place, entry in objects("context_management", management, problems):
        if entry.get("type") != "compaction":
            problems.append(f"{place}: the type must be 'compaction'")
        if not isinstance(entry.get("compact_threshold") or 0, int):
            problems.append(f"{place}: compact_threshold must be an integer")
    continues = any(request.get(key) for key in ("previous_response_id", "conversation", "prompt"))
    given = request.get("input")
    if not given and not continues:
        problems.append("input: must not be empty")
    items = objects("input", given, problems) if given and not isinstance(given, str) else []
    for place, item in items:
        problems += _item(place, item, vendor, stored=request.get("store") is not False)
    problems += _pairing(items, continues)
    problems += _order(items, vendor)
    problems += repeats("item id", ((place, string(item.get("id"))) for place, item in items))
    return problems


def _kind(item: Json) -> str:
    untyped = "item_reference" if set(item) == {"id"} else "message"
    return string(item.get("type")) or untyped


def _item(place: str, item: Json, vendor: Vendor, *, stored: bool) -> Iterator[str]:
    kind = _kind(item)
    prefix = None if vendor.extends else _ID_PREFIXES.get(kind)
    if prefix and item.get("id") is not None and not string(item["id"]).startswith(prefix):
        yield f"{place}: the id of a {kind} item must begin with {prefix!r}"
    if kind != "message":
        for key in item.keys() & {"created_by", *FRAMEWORK_KEYS}:
            yield f"{place}: unknown key {key!r}"
    if kind == "message":
        yield from _message(place, item)
    elif "type" in item:
        yield from leaks(_FORMAT, place, item)
    if kind == "function_call":
        call_id = re.compile(vendor.call_id or _CALL_ID, re.DOTALL)
        yield from ill_formed(place, "call_id", item.get("call_id"), call_id)
        yield from ill_formed(place, "tool name", item.get("name"), TOOL_NAME)
        yield from arguments(place, item.get("arguments"), vendor)
    elif kind == "function_call_output":
        yield from _parts(f"{place}.output", item.get("output"), _OUTPUT_PARTS)
    elif kind == "reasoning":
        if not isinstance(item.get("summary"), LIST):
            yield f"{place}: reasoning needs a summary list"
        is_whole = item.get("encrypted_content") or vendor.extends
        if not is_whole and not (stored and item.get("id")):
            yield f"{place}: reasoning that is not stored needs its encrypted_content"
    elif kind == "compaction" and (blank(item.get("encrypted_content")) or "content" in item):
        yield f"{place}: a compaction item holds encrypted_content, and no content"
    elif kind in _INPUT_PARTS or kind in _OUTPUT_PARTS:
        yield f"{place}: {kind} belongs inside a message"


def _message(place: str, item: Json) -> Iterator[str]:
    role = item.get("role")
    if role not in ("user", "assistant", "system", "developer"):
        yield f"{place}: unknown role {role!r}"
        return
    yield from unknown_keys(place, item, _MESSAGE_KEYS)
    content = item.get("content")
    if isinstance(content, LIST) and not content:
        yield f"{place}: content must not be empty"
    if role != "assistant" and item.get("phase"):
        yield f"{place}: only assistant messages have a phase"
    misplaced = _INPUT_PARTS if role == "assistant" else _OUTPUT_PARTS
    yield from _parts(f"{place}.content", content, misplaced)


def _parts(place: str, content: object, misplaced: tuple[str, ...]) -> list[str]:
    problems: list[str] = []
    for at, part in [] if isinstance(content, str) else objects(place, content, problems):
        problems += leaks(_FORMAT, at, part)
        problems += cache_breakpoint(at, part)
        kind = part.get("type")
        if kind in misplaced:
            problems.append(f"{at}: {kind} is not allowed for this role")
        elif kind in ("input_text", "output_text") and not isinstance(part.get("text"), str):
            problems.append(f"{at}: text must be a string")
        elif kind == "input_image" and not (string(part.get("image_url")) or part.get("file_id")):
            problems.append(f"{at}: an image needs an image_url string or a file_id")
        elif kind == "input_file" and not (
            part.get("file_id")
            or part.get("file_url")
            or (part.get("file_data") and part.get("filename"))
        ):
            problems.append(
                f"{at}: a file needs a file_id, a file_url, or file_data and a filename"
            )
    return problems


def _pairing(items: list[Placed], continues: bool) -> Iterator[str]:
    waiting: dict[str, str] = {}
    ids: list[tuple[str, str]] = []
    wanted: dict[str, str] = {}
    for place, item in items:
        kind = string(item.get("type"))
        id = string(item.get("call_id") or item.get("approval_request_id") or item.get("id"))
        if kind.startswith("tool_search") and item.get("execution") != "client":
            continue
        if kind in _OUTPUT_OF:
            waiting[id], wanted[id] = place, _OUTPUT_OF[kind]
            ids.append((place, id))
        elif kind in _OUTPUT_OF.values():
            if waiting.pop(id, None) is None and not continues:
                yield f"{place}: result {id!r} answers no open call before it"
            elif wanted.get(id, kind) not in (kind, "tool_search_output"):  # a search takes either
                yield f"{place}: the result of {id!r} must be a {wanted[id]}"
    yield from unanswered(waiting, "after it")
    yield from repeats("tool call id", ids)


def _order(items: list[Placed], vendor: Vendor) -> Iterator[str]:
    for index, (place, item) in enumerate(items, start=1):
        kind = item.get("type")
        if kind == "compaction_trigger" and index < len(items):
            yield f"{place}: a compaction_trigger must be the final item"
        elif kind == "reasoning" and (index == len(items) or not _from_model(items[index][1])):
            yield f"{place}: reasoning was sent without the item that followed it"
        elif vendor.calls_last and kind == "function_call":
            following = items[index][1] if index < len(items) else {}
            if following.get("role") == "assistant":
                yield f"{place}: no tool output found, since a message follows the call"


def _from_model(item: Json) -> bool:
    kind = _kind(item)
    if kind == "message":
        return item.get("role") == "assistant"
    return not kind.endswith("_output") and kind != "compaction_trigger"
