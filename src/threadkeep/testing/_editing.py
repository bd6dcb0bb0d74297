"""Anthropic's context editing, applied to a prompt as the server would."""

from dataclasses import replace

from ._prompt import Reader, Segment, size
from ._script import Json

_CLEARED = "[cleared]"


def edit(
    reader: Reader, prompt: list[Segment], edits: list[Json]
) -> tuple[list[Segment], list[Json]]:
    """The prompt after the clearing edits, and the `applied_edits` that report them."""
    applied = []
    for spec in edits:
        if spec["type"] == "clear_thinking_20251015":
            counted = "cleared_thinking_turns"
            edited, count = _clear_thinking(prompt, spec)
        elif spec["type"] == "clear_tool_uses_20250919":
            counted = "cleared_tool_uses"
            edited, count = _clear_tool_uses(reader, prompt, spec)
        else:
            continue
        saved = max(size(prompt) - size(edited), 0)
        if count and saved >= setting(spec, "clear_at_least", 0):
            applied.append({"type": spec["type"], counted: count, "cleared_input_tokens": saved})
            prompt = edited
    return prompt, applied


def setting(spec: Json, name: str, default: int) -> int:
    return int((spec.get(name) or {}).get("value", default))


def _clear_thinking(prompt: list[Segment], spec: Json) -> tuple[list[Segment], int]:
    if spec.get("keep") in ("all", {"type": "all"}):
        return prompt, 0
    turns: list[set[str]] = [set()]
    for segment in prompt:
        if segment.kind == "thinking":
            turns[-1].add(segment.path)
        elif segment.role == "user" and segment.kind != "tool_result":
            turns.append(set())
    turns = [turn for turn in turns if turn]
    old = turns[: max(len(turns) - setting(spec, "keep", 1), 0)]
    paths = set().union(*old)
    return [segment for segment in prompt if segment.path not in paths], len(old)


def _clear_tool_uses(
    reader: Reader, prompt: list[Segment], spec: Json
) -> tuple[list[Segment], int]:
    calls = [segment.block for segment in prompt if segment.kind == "tool_use"]
    by_count = (spec.get("trigger") or {}).get("type") == "tool_uses"
    if (len(calls) if by_count else size(prompt)) <= setting(spec, "trigger", 100_000):
        return prompt, 0
    old = calls[: max(len(calls) - setting(spec, "keep", 3), 0)]
    ids = {call["id"] for call in old if call["name"] not in (spec.get("exclude_tools") or ())}
    inputs = spec.get("clear_tool_inputs") or ()

    def cleared(segment: Segment) -> Segment:
        block = segment.block
        if segment.kind == "tool_result" and block["tool_use_id"] in ids:
            block = {**block, "content": _CLEARED}
        elif (
            segment.kind == "tool_use"
            and block["id"] in ids
            and (inputs is True or block["name"] in inputs)
        ):
            block = {**block, "input": {}}
        else:
            return segment
        return replace(reader.segment(segment.path, segment.role, block), ttl=segment.ttl)

    return [cleared(segment) for segment in prompt], len(ids)
