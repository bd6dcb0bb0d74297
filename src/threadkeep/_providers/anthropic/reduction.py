"""The arguments and betas of Anthropic's own context editing and compaction."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from threadkeep._plain import Json

if TYPE_CHECKING:
    from threadkeep._providers.reduction import ProviderReduction

_EDITING_BETA = "context-management-2025-06-27"
_THRESHOLD_BETA = "compact-2026-01-12"
_ON_DEMAND_BETA = "compact-2026-09-04"
_EDIT_BETAS = {
    "clear_tool_uses_20250919": _EDITING_BETA,
    "clear_thinking_20251015": _EDITING_BETA,
    "compact_20260112": _THRESHOLD_BETA,
}


def add_edits(request: Json, wanted: "ProviderReduction") -> None:
    """Add the edits that are wanted to a request, and the betas that it then needs."""
    if edits := _edits(wanted):
        request["context_management"] = {"edits": edits}
    betas = [_EDIT_BETAS[edit["type"]] for edit in edits]
    if not wanted.compact_at:
        betas += _replay_betas(request["messages"][:2])
    if betas:
        request["betas"] = list(dict.fromkeys(betas))


def needed_betas(request: Json, given: list[str]) -> list[str]:
    """The betas that a request's edits and compactions need, whoever wrote it."""
    edits = (request.get("context_management") or {}).get("edits") or ()
    needed = [_EDIT_BETAS[edit["type"]] for edit in edits if edit.get("type") in _EDIT_BETAS]
    if request.get("compaction"):
        needed.append(_ON_DEMAND_BETA)
    if {_ON_DEMAND_BETA, _THRESHOLD_BETA}.isdisjoint([*given, *needed]):
        needed += _replay_betas(request["messages"])
    return needed


def _replay_betas(messages: list[Json]) -> Iterator[str]:
    """A compaction block needs its beta for as long as it is replayed."""
    for message in messages:
        for block in message["content"] if isinstance(message.get("content"), list) else ():
            if block.get("type") == "compaction":
                yield _ON_DEMAND_BETA if block.get("signature") else _THRESHOLD_BETA


def _edits(wanted: "ProviderReduction") -> list[Json]:
    edits = []
    if wanted.keep_thinking_turns:  # it has to come first
        keep = _amount("thinking_turns", wanted.keep_thinking_turns)
        edits.append(_edit("clear_thinking_20251015", keep=keep))
    if wanted.clear_tool_uses_at:
        inputs = wanted.clear_tool_inputs
        edit = _edit(
            "clear_tool_uses_20250919",
            trigger=_amount("input_tokens", wanted.clear_tool_uses_at),
            keep=_amount("tool_uses", wanted.keep_tool_uses),
            clear_at_least=_amount("input_tokens", wanted.clear_at_least),
            clear_tool_inputs=inputs if isinstance(inputs, bool) else list(inputs),
            exclude_tools=list(wanted.exclude_tools),
        )
        edits.append(edit)
    if wanted.compact_at:
        trigger = _amount("input_tokens", wanted.compact_at)
        instructions = wanted.compaction_instructions
        edits.append(_edit("compact_20260112", trigger=trigger, instructions=instructions))
    return edits


def _edit(kind: str, **settings: Any) -> Json:
    return {"type": kind, **{name: value for name, value in settings.items() if value}}


def _amount(unit: str, value: int | None) -> Json | None:
    return None if value is None else {"type": unit, "value": value}
