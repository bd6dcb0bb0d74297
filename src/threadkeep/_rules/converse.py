"""The rules of Bedrock's Converse API."""

import re
from collections.abc import Iterator, Mapping

from . import claude
from .common import (
    LIST,
    TOOL_NAME,
    Json,
    Placed,
    Turn,
    add_to_turns,
    blank,
    cache_markers,
    foreign_parameters,
    ill_formed,
    mapping,
    objects,
    repeats,
    string,
    unanswered,
    unknown_keys,
)

_ID = re.compile(r"[a-zA-Z0-9_.:-]{1,64}")
_DOCUMENT_NAME = re.compile(r"(?!.*\s\s)[a-zA-Z0-9\s()\[\]-]{1,200}", re.ASCII | re.DOTALL)
_NO_REASONING = re.compile(r"nova-(lite|pro)|gemma|llama|devstral|ministral|mistral-large")
_MESSAGE_KEYS = frozenset({"role", "content"})
_FORMATS = {
    "image": ("png", "jpeg", "gif", "webp"),
    "document": ("pdf", "csv", "doc", "docx", "xls", "xlsx", "html", "txt", "md"),
}
_MOST_PER_MESSAGE = {"image": 20, "document": 5}
_EVERYTHING = ("text", "image", "video", *_FORMATS["document"])
_NOT_BESIDE_RESULTS = {
    "claude": tuple(name for name in _FORMATS["document"] if name != "pdf"),
    "mistral-large-3": _EVERYTHING[2:],
    "ministral-3": _EVERYTHING[2:],
    **dict.fromkeys(("meta.", "mistral.", "writer."), _EVERYTHING),
}
_NOT_IN_RESULTS = {
    "nova": ("pdf", "doc", "docx", "xls", "xlsx"),
    "meta.": ("video",),
    "mistral.": ("image", "video"),
    **dict.fromkeys(("qwen.", "moonshot"), _EVERYTHING[1:]),
}
_ONLY_IN = {
    "toolResult": "user",
    "image": "user",
    "document": "user",
    "toolUse": "assistant",
    "reasoningContent": "assistant",
}


def check(request: Json, model: str | None) -> list[str]:
    problems = foreign_parameters("converse", request)
    tools = _tools(request.get("toolConfig"), problems)
    system = objects("system", request.get("system", []), problems)
    for place, block in system:
        problems += _block(place, block, "system", model)
    turns = _turns(request.get("messages"), model, problems)
    blocks = [placed for turn in turns for placed in turn.blocks]
    if turns and turns[0].role != "user":
        problems.append(f"{turns[0].place}: the first message must be the user's")
    if turns and turns[-1].role == "assistant" and not claude.takes_prefill(model):
        problems.append(f"{turns[-1].place}: the last message must not be the assistant's")
    problems += claude.system_turns(turns, model, _ends_in_server_result)
    problems += _pairing(turns)
    problems += repeats("tool call id", _members(blocks, "toolUse", "toolUseId"))
    problems += repeats("document name", _members(_with_nested(blocks), "document", "name"))
    tool_block = next((at for at, b in blocks if "toolUse" in b or "toolResult" in b), None)
    if tool_block and request.get("toolConfig") is None:
        problems.append(f"{tool_block}: tool blocks need a toolConfig")
    for part in (tools, system, *(turn.blocks for turn in turns)):
        problems += _cache_points(part, model)
    problems += cache_markers(
        [
            (place, mapping(block["cachePoint"]).get("ttl"))
            for place, block in (*tools, *system, *blocks)
            if "cachePoint" in block
        ]
    )
    extra = mapping(request.get("additionalModelRequestFields"))
    edits = objects("", mapping(extra.get("context_management")).get("edits"), [])
    if extra.get("compaction") or any(e.get("type") == "compact_20260112" for _, e in edits):
        problems.append("additionalModelRequestFields: Converse has no compaction")
    return problems


def _content(block: Json) -> str:
    """A block's kind, or for a document its format."""
    return string(mapping(block.get("document")).get("format")) or next(iter(block), "")


def _refused(table: Mapping[str, tuple[str, ...]], model: str | None) -> tuple[str, ...]:
    """The entry for the first part of a name that the model's has."""
    return next((kinds for part, kinds in table.items() if part in (model or "")), ())


def _members(blocks: list[Placed], kind: str, key: str) -> list[tuple[str, str]]:
    return [(at, string(mapping(block[kind]).get(key))) for at, block in blocks if kind in block]


def _with_nested(blocks: list[Placed]) -> list[Placed]:
    found = list(blocks)
    for place, block in blocks:
        if "toolResult" in block:
            content = mapping(block["toolResult"]).get("content")
            found += objects(f"{place}.toolResult.content", content, [])
    return found


def _tools(config: object, problems: list[str]) -> list[Placed]:
    if config is None:
        return []
    tools = objects("toolConfig.tools", mapping(config).get("tools"), problems)
    if not tools:
        problems.append("toolConfig.tools: must not be empty")
    for place, tool in tools:
        if len(tool) != 1:
            problems.append(f"{place}: must have exactly one key, such as toolSpec")
        elif "toolSpec" in tool:
            spec = mapping(tool["toolSpec"])
            problems += ill_formed(place, "tool name", spec.get("name"), TOOL_NAME)
            if "json" not in mapping(spec.get("inputSchema")):
                problems.append(f"{place}: needs an inputSchema holding json")
            if "description" in spec and not spec["description"]:
                problems.append(f"{place}: a description must not be empty")
    problems += repeats("tool name", _members(tools, "toolSpec", "name"))
    return tools


def _turns(messages: object, model: str | None, problems: list[str]) -> list[Turn]:
    turns: list[Turn] = []
    if isinstance(messages, LIST) and not messages:
        problems.append("messages: must not be empty")
    for place, message in objects("messages", messages, problems):
        role = string(message.get("role"))
        if role not in ("user", "assistant", "system"):
            problems.append(f"{place}: unknown role {message.get('role')!r}")
            continue
        problems += unknown_keys(place, message, _MESSAGE_KEYS)
        if turns and turns[-1].role == role != "system":
            problems.append(f"{place}: roles must alternate, but this is a second {role} message")
        blocks = objects(f"{place}.content", message.get("content"), problems)
        kinds = [kind for _, block in blocks for kind in block if kind != "cachePoint"]
        if not kinds:
            problems.append(f"{place}: content must not be empty")
        if "document" in kinds and "text" not in kinds:
            problems.append(f"{place}: a document needs a text block in the same message")
        for kind, most in _MOST_PER_MESSAGE.items():
            if kinds.count(kind) > most:
                problems.append(f"{place}: at most {most} {kind}s are allowed in a message")
        has_words = any(not blank(block.get("text")) for _, block in blocks)
        for at, block in blocks:
            # Whitespace may stand between a user's other blocks.
            if not (role == "user" and has_words and string(block.get("text")).isspace()):
                problems += _block(at, block, role, model)
            if (
                "toolResult" in kinds
                and role == "user"
                and _content(block) in _refused(_NOT_BESIDE_RESULTS, model)
            ):
                problems.append(
                    f"{at}: this model takes no {_content(block)} in a turn with tool results"
                )
        add_to_turns(turns, place, role, blocks)
    return turns


def _block(place: str, block: Json, role: str, model: str | None) -> Iterator[str]:
    if "type" in block:
        yield f"{place}: {block['type']!r} is another format's block type"
        return
    if len(block) != 1:
        yield f"{place}: a block must have exactly one key, not {list(block)}"
        return
    [(kind, value)] = block.items()
    body = mapping(value) if kind != "text" else {}
    if _ONLY_IN.get(kind, role) != role and not (kind == "toolResult" and body.get("type")):
        yield f"{place}: {kind} blocks belong only in {_ONLY_IN[kind]} messages"
    if claude.release(model) and kind in ("video", "audio"):
        yield f"{place}: this model takes no {kind}"
    elif claude.release(model) and "s3Location" in mapping(body.get("source")):
        if not (kind == "document" and ".toolResult." in place):
            yield f"{place}: this model takes no s3Location"
    elif kind == "reasoningContent" and _NO_REASONING.search(model or ""):
        yield f"{place}: this model takes no reasoning back"
    if kind == "text" and blank(value):
        yield f"{place}: text must not be empty or only whitespace"
    elif kind == "toolUse":
        yield from unknown_keys(place, body, frozenset({"toolUseId", "name", "input", "type"}))
        yield from ill_formed(place, "tool call id", body.get("toolUseId"), _ID)
        yield from ill_formed(place, "tool name", body.get("name"), TOOL_NAME)
        if not isinstance(body.get("input"), Mapping):
            yield f"{place}: tool input must be an object"
    elif kind == "toolResult":
        yield from _result(place, body, model)
    elif kind in _FORMATS:
        yield from _media(place, kind, body)
    elif kind == "reasoningContent" and "redactedContent" not in body:
        if "reasoningText" not in body:
            yield f"{place}: needs reasoningText or redactedContent"
        elif claude.release(model) and blank(mapping(body["reasoningText"]).get("signature")):
            yield f"{place}: reasoning needs its signature"
    elif kind == "compaction":
        yield f"{place}: Converse has no compaction"


def _media(place: str, kind: str, body: Json) -> Iterator[str]:
    if (kind == "image" or "format" in body) and body.get("format") not in _FORMATS[kind]:
        yield f"{place}: format must be one of {', '.join(_FORMATS[kind])}"
    if not any(mapping(body.get("source")).values()):
        yield f"{place}: {kind} needs a source"
    if kind == "document" and not _DOCUMENT_NAME.fullmatch(string(body.get("name"))):
        yield (
            f"{place}: document name {body.get('name')!r} must be 1 to 200 ASCII letters, digits, "
            "hyphens, parentheses, square brackets and single spaces"
        )


def _result(place: str, body: Json, model: str | None) -> list[str]:
    problems = unknown_keys(place, body, frozenset({"toolUseId", "content", "status", "type"}))
    if body.get("status", "success") not in ("success", "error"):
        problems.append(f"{place}: status is 'success' or 'error'")
    if "status" in body and "writer." in (model or ""):
        problems.append(f"{place}: this model does not take a status")
    if body.get("status") == "error" and not body.get("content"):
        problems.append(f"{place}: an error result must not be empty")
    for at, inner in objects(f"{place}.toolResult.content", body.get("content"), problems):
        if "cachePoint" in inner or "toolResult" in inner:
            problems.append(f"{at}: cannot stand inside a tool result")
        elif "json" in inner and not isinstance(inner["json"], Mapping):
            problems.append(f"{at}: json must be an object")
        elif _content(inner) in _refused(_NOT_IN_RESULTS, model):
            problems.append(f"{at}: this model takes no {_content(inner)} inside a tool result")
        else:
            problems += _block(at, inner, "user", model)
    return problems


def _ends_in_server_result(turn: Turn) -> bool:
    return bool(turn.blocks) and "toolResult" in turn.blocks[-1][1]


def _pairing(turns: list[Turn]) -> Iterator[str]:
    waiting: dict[str, str] = {}
    for turn in turns:
        calls: dict[str, str] = {}
        after_other = False
        for place, block in turn.blocks:
            if "toolUse" in block:
                calls[string(mapping(block["toolUse"]).get("toolUseId"))] = place
            elif "toolResult" in block:
                id = string(mapping(block["toolResult"]).get("toolUseId"))
                # A server tool's result stands beside its call, in the assistant's message.
                if (waiting if turn.role == "user" else calls).pop(id, None) is None:
                    yield f"{place}: result {id!r} answers no open call in the previous message"
                elif after_other and turn.role == "user":
                    yield f"{place}: tool results must come before other content"
            elif "cachePoint" not in block:
                after_other = True
        yield from unanswered(waiting, "in the next message")
        waiting = calls
    yield from unanswered(waiting, "in the next message")


def _cache_points(blocks: list[Placed], model: str | None) -> Iterator[str]:
    for index, (place, block) in enumerate(blocks):
        if "cachePoint" not in block:
            continue
        if mapping(block["cachePoint"]).get("type") != "default":
            yield f"{place}: a cachePoint must have the type 'default'"
        if not index or "cachePoint" in blocks[index - 1][1]:
            yield f"{place}: a cachePoint must follow content to cache"
        elif "reasoningContent" in blocks[index - 1][1]:
            yield f"{place}: a cachePoint cannot follow reasoning"
        elif (before := _content(blocks[index - 1][1])) in ("document", *_EVERYTHING[2:]):
            is_cited = mapping(mapping(blocks[index - 1][1].get("document")).get("citations")).get(
                "enabled"
            )
            if not ((before == "pdf" or is_cited) and (model is None or claude.release(model))):
                yield f"{place}: a cachePoint cannot follow a document or a video"
