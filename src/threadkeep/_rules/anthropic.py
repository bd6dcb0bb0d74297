"""The rules of Anthropic's Messages API."""

import re
from collections.abc import Collection, Iterator, Mapping

from . import claude
from .common import (
    LIST,
    Json,
    Placed,
    Turn,
    add_to_turns,
    blank,
    cache_markers,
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

THINKING = ("thinking", "redacted_thinking")
MIN_COMPACTION_TRIGGER = 50_000

_ID = re.compile(r"[a-zA-Z0-9_-]+")
_TOOL_NAME = re.compile(r"[a-zA-Z0-9_-]{1,128}")
_IMAGE_TYPES = ("image/jpeg", "image/png", "image/gif", "image/webp")
_SERVER_CALLS = ("server_tool_use", "mcp_tool_use")
_MESSAGE_KEYS = {
    "user": frozenset({"role", "content"}),
    "assistant": frozenset({"role", "content"}),
    "system": frozenset({"role", "content", "clear_at", "output_config"}),
}
_ONLY_IN = {
    "tool_result": "user",
    "image": "user",
    "document": "user",
    "tool_use": "assistant",
    "server_tool_use": "assistant",
    "thinking": "assistant",
    "redacted_thinking": "assistant",
}
_THRESHOLD_BETA = "compact-2026-01-12"
_ON_DEMAND_BETA = "compact-2026-09-04"
_EDIT_BETAS = {
    "clear_tool_uses_20250919": "context-management-2025-06-27",
    "clear_thinking_20251015": "context-management-2025-06-27",
    "compact_20260112": _THRESHOLD_BETA,
}


def check(request: Json, model: str | None) -> list[str]:
    problems = foreign_parameters("anthropic", request)
    problems += [
        f"{key}: is no longer a parameter"
        for key in ("temperature", "top_p", "top_k")
        if key in request and not claude.takes_sampling(model)
    ]
    tools = objects("tools", request.get("tools") or [], problems)
    problems += _tools(tools)
    system = _blocks("system", request.get("system") or [], problems)
    for place, block in system:
        problems += _block(place, block, "system")
        if block.get("type") != "text":
            problems.append(f"{place}: the system prompt holds only text blocks")
    turns = _turns(request.get("messages"), problems)
    blocks = [placed for turn in turns for placed in turn.blocks]
    problems += _ends(turns, request, model)
    problems += claude.system_turns(turns, model, _ends_in_server_result)
    problems += _pairing(turns)
    problems += _server_tools(turns, {string(tool.get("name")) for _, tool in tools})
    problems += _references(tools, blocks)
    problems += _container(request, turns)
    calls = ("tool_use", *_SERVER_CALLS)
    problems += repeats(
        "tool call id", ((at, string(b.get("id"))) for at, b in blocks if b.get("type") in calls)
    )
    problems += _caching(request, [*tools, *system, *blocks])
    problems += _reduction(request)
    return problems


def missing_betas(request: Json, betas: Collection[str]) -> Iterator[str]:
    """The features that an otherwise valid request uses without their beta.

    This is apart from `check` because betas may be set on the client, outside the request.
    """
    needs: list[tuple[str, tuple[str, ...]]] = [
        (place, (_EDIT_BETAS[edit["type"]],))
        for place, edit in _edits(request, [])
        if edit.get("type") in _EDIT_BETAS
    ]
    if request.get("compaction"):
        needs.append(("compaction", (_ON_DEMAND_BETA,)))
    if mapping(request.get("thinking")).get("block_binding"):
        needs.append(("thinking.block_binding", ("thinking-binding-controls-2026-08-01",)))
    for place, message in objects("messages", request["messages"], []):
        if message.get("clear_at"):
            needs.append((f"{place}.clear_at", ("mid-conversation-system-clear-at-2026-08-21",)))
        for at, block in objects(f"{place}.content", message.get("content"), []):
            if block.get("type") == "compaction":
                needs.append((at, (_THRESHOLD_BETA, _ON_DEMAND_BETA)))
    for place, any_of in needs:
        if not any(beta in betas for beta in any_of):
            yield f"{place}: needs the beta {' or '.join(any_of)}"


def _tools(tools: list[Placed]) -> Iterator[str]:
    for place, tool in tools:
        if tool.get("type") == "function" or "toolSpec" in tool or "cachePoint" in tool:
            yield f"{place}: is another format's tool definition"
        elif tool.get("type") in (None, "custom"):
            yield from ill_formed(place, "tool name", tool.get("name"), _TOOL_NAME)
            if not isinstance(tool.get("input_schema"), Mapping):
                yield f"{place}: needs an input_schema"
    yield from repeats("tool name", ((place, string(tool.get("name"))) for place, tool in tools))


def _blocks(place: str, content: object, problems: list[str]) -> list[Placed]:
    if isinstance(content, str):
        return [(place, {"type": "text", "text": content})]
    return objects(place, content, problems)


def _turns(messages: object, problems: list[str]) -> list[Turn]:
    turns: list[Turn] = []
    if isinstance(messages, LIST) and not messages:
        problems.append("messages: must not be empty")
    for place, message in objects("messages", messages, problems):
        role = string(message.get("role"))
        if role not in _MESSAGE_KEYS:
            problems.append(f"{place}: unknown role {message.get('role')!r}")
            continue
        problems += unknown_keys(place, message, _MESSAGE_KEYS[role])
        content = message.get("content")
        if not content and not (role == "system" and message.get("output_config")):
            problems.append(f"{place}: content must not be empty")
        blocks = _blocks(f"{place}.content", content or [], problems)
        for at, block in blocks:
            problems += _block(at, block, role)
        problems += _declined(blocks)
        add_to_turns(turns, place, role, blocks)
    return turns


def _declined(blocks: list[Placed]) -> Iterator[str]:
    hops = [index for index, (_, block) in enumerate(blocks) if block.get("type") == "fallback"]
    for place, block in blocks[: max(hops, default=0)]:
        if block.get("type") in (*THINKING, "connector_text", "tool_use"):
            yield f"{place}: {block['type']} before the final fallback block must be left out"


def _block(place: str, block: Json, role: str) -> Iterator[str]:
    yield from leaks("anthropic", place, block)
    kind = string(block.get("type"))
    if _ONLY_IN.get(kind, role) != role:
        yield f"{place}: {kind} blocks belong only in {_ONLY_IN[kind]} messages"
    if kind == "text":
        if blank(block.get("text")):
            yield f"{place}: text must not be empty or only whitespace"
        if role == "user" and block.get("citations"):
            yield f"{place}: user text cannot carry citations"
    elif kind == "tool_use":
        yield from ill_formed(place, "tool call id", block.get("id"), _ID)
        yield from ill_formed(place, "tool name", block.get("name"), _TOOL_NAME)
        if not isinstance(block.get("input"), Mapping):
            yield f"{place}: tool input must be an object"
    elif kind == "tool_result":
        yield from _result(place, block)
    elif kind in THINKING:
        proof = "signature" if kind == "thinking" else "data"
        if blank(block.get(proof)):
            yield f"{place}: {kind} needs its {proof}"
    elif kind in ("image", "document"):
        yield from _source(place, kind, mapping(block.get("source")))
    elif kind == "compaction" and block.get("content") == "":
        yield f"{place}: compaction content must not be empty"
    elif kind == "compaction" and "content" not in block and "id" in block:
        yield f"{place}: is another format's compaction item"


def _source(place: str, kind: str, source: Json) -> Iterator[str]:
    if "type" not in source:
        yield f"{place}: {kind} needs a source with a type"
    elif source["type"] == "base64":
        allowed = _IMAGE_TYPES if kind == "image" else ("application/pdf",)
        if source.get("media_type") not in allowed:
            yield f"{place}: media_type must be one of {', '.join(allowed)}"
        if not source.get("data"):
            yield f"{place}: {kind} data must not be empty"


def _result(place: str, block: Json) -> Iterator[str]:
    content = block.get("content")
    if block.get("is_error") and not content:
        yield f"{place}: an error result must not be empty"
    if "status" in block and "is_error" in block:
        yield f"{place}: status and is_error cannot be sent together"
    if content is None or isinstance(content, str):
        return
    problems: list[str] = []
    for at, inner in objects(f"{place}.content", content, problems):
        if inner.get("type") == "tool_result":
            yield f"{at}: a tool result cannot hold another"
        else:
            yield from _block(at, inner, "user")
    yield from problems


def _is_server_result(block: Json) -> bool:
    return string(block.get("type")).endswith("_tool_result")


def _ends_in_server_result(turn: Turn) -> bool:
    return bool(turn.blocks) and _is_server_result(turn.blocks[-1][1])


def _ends(turns: list[Turn], request: Json, model: str | None) -> Iterator[str]:
    if not turns:
        return
    opening = turns[0].blocks[0][1] if turns[0].blocks else {}
    if turns[0].role != "user" and not (
        opening.get("type") == "compaction" and opening.get("content")
    ):
        yield f"{turns[0].place}: the first message must be the user's, or a compaction block"
    for turn in turns:
        if turn.blocks and turn.blocks[-1][1].get("type") == "thinking":
            yield f"{turn.blocks[-1][0]}: thinking cannot be the final block of a turn"
    last = turns[-1]
    if last.role != "assistant" or not last.blocks or request.get("compaction"):
        return
    place, block = last.blocks[-1]
    paused = block.get("type") in ("compaction", *_SERVER_CALLS) or _is_server_result(block)
    if paused:
        return
    if not claude.takes_prefill(model):
        yield f"{last.place}: the last message must not be the assistant's (no prefill)"
    elif string(block.get("text"))[-1:].isspace():
        yield f"{place}: a prefill must not end in whitespace"


def _pairing(turns: list[Turn]) -> Iterator[str]:
    waiting: dict[str, str] = {}
    running: set[str] = set()
    for turn in turns:
        calls: dict[str, str] = {}
        after_other = False
        for place, block in turn.blocks:
            kind = block.get("type")
            if kind == "tool_use":
                calls[string(block.get("id"))] = place
            if kind != "tool_result":
                after_other = True
                continue
            id = string(block.get("tool_use_id"))
            if waiting.pop(id, None) is None and id not in running:
                yield f"{place}: result {id!r} answers no open call in the previous message"
            elif after_other:
                yield f"{place}: tool results must come before other content"
            if block.get("status") == "running":
                running.add(id)
            else:
                running.discard(id)
        yield from unanswered(waiting, "in the next message")
        waiting = calls
    yield from unanswered(waiting, "in the next message")


def _server_tools(turns: list[Turn], declared: set[str]) -> Iterator[str]:
    pending: dict[str, Placed] = {}
    for turn in turns:
        for place, block in turn.blocks:
            kind = block.get("type")
            if kind in _SERVER_CALLS:
                pending[string(block.get("id"))] = (place, block)
            elif _is_server_result(block):
                id = string(block.get("tool_use_id"))
                if pending.pop(id, None) is None:
                    yield f"{place}: server tool result {id!r} answers no call"
            elif pending and turn.role != "assistant" and kind != "tool_result":
                call = next(iter(pending.values()))[0]
                yield f"{place}: only tool results may follow the pending server tool at {call}"
                pending.clear()
    for place, block in pending.values():
        name = string(block.get("name"))
        # The code execution tool is declared under one name and called under several.
        tool = "code_execution" if name.endswith("code_execution") else name
        if block["type"] == "server_tool_use" and tool not in declared:
            yield f"{place}: the pending server tool {name!r} must stay in tools"


def _references(tools: list[Placed], blocks: list[Placed]) -> Iterator[str]:
    if not tools or any(tool.get("type") == "mcp_toolset" for _, tool in tools):
        return
    names = {string(tool.get("name")) for _, tool in tools}
    for place, block in blocks:
        for at, inner in objects(f"{place}.content", block.get("content"), []):
            if (
                inner.get("type") == "tool_reference"
                and string(inner.get("tool_name")) not in names
            ):
                yield f"{at}: refers to a tool that is not in tools"


def _container(request: Json, turns: list[Turn]) -> Iterator[str]:
    replies = [turn for turn in turns if turn.role == "assistant"]
    for place, block in replies[-1].blocks if replies and not request.get("container") else ():
        caller = string(mapping(block.get("caller")).get("type"))
        if block.get("type") == "tool_use" and caller.startswith("code_execution"):
            yield f"{place}: a container is required while a call from code execution is pending"


def _caching(request: Json, prefix: list[Placed]) -> Iterator[str]:
    markers: list[tuple[str, object]] = []
    for outer in [*prefix, ("cache_control", {"cache_control": request.get("cache_control")})]:
        content = outer[1].get("content")
        inner = objects(f"{outer[0]}.content", content, []) if isinstance(content, LIST) else []
        for place, block in (*inner, outer):
            if block.get("cache_control") is None:
                continue
            marker = mapping(block["cache_control"])
            if marker.get("type") != "ephemeral":
                yield f"{place}: cache_control must have the type 'ephemeral'"
            if block.get("type") in THINKING:
                yield f"{place}: thinking cannot carry a cache marker"
            markers.append((place, marker.get("ttl")))
    yield from cache_markers(markers)


def _edits(request: Json, problems: list[str]) -> list[Placed]:
    edits = mapping(request.get("context_management")).get("edits") or []
    return objects("context_management.edits", edits, problems)


def _reduction(request: Json) -> list[str]:
    problems: list[str] = []
    management = request.get("context_management")
    if management is not None and not isinstance(management, Mapping):
        problems.append("context_management: must be an object holding edits")
    if request.get("compaction") and management is not None:
        problems.append("compaction: cannot be combined with context_management")
    edits = _edits(request, problems)
    for index, (place, edit) in enumerate(edits):
        if not isinstance(edit.get("type"), str):
            problems.append(f"{place}: needs a type")
        if edit.get("type") == "clear_thinking_20251015" and index:
            problems.append(f"{place}: clear_thinking_20251015 must be the first edit")
        trigger = mapping(edit.get("trigger")).get("value", MIN_COMPACTION_TRIGGER)
        if not isinstance(trigger, int):
            problems.append(f"{place}: the trigger's value must be an integer")
        elif edit.get("type") == "compact_20260112" and trigger < MIN_COMPACTION_TRIGGER:
            problems.append(f"{place}: the trigger must be at least {MIN_COMPACTION_TRIGGER}")
    problems += repeats("edit", ((place, string(edit.get("type"))) for place, edit in edits))
    return problems
