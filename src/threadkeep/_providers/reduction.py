"""Asks the provider to reduce the prompt on its side."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from threadkeep._errors import InputError
from threadkeep._plain import Json, require_count, require_text
from threadkeep._providers.base import Format
from threadkeep._providers.registry import ANTHROPIC, RESPONSES

_EDITING_BETA = "context-management-2025-06-27"
_THRESHOLD_BETA = "compact-2026-01-12"
_ON_DEMAND_BETA = "compact-2026-09-04"
_LEAST_ANTHROPIC_THRESHOLD = 50_000
# A trigger this close to the fixed part of a request fires again within a few turns.
_LEAST_HEADROOM = 5_000
_TRIGGERS = ("clear_tool_uses_at", "compact_at", "compact_on_demand_at")


@dataclass(frozen=True, slots=True, kw_only=True)
class ProviderReduction:
    """The provider's own context editing and compaction. Triggers are in input tokens."""

    clear_tool_uses_at: int | None = None
    """Anthropic: clear old tool results once the prompt is this long."""
    keep_tool_uses: int | None = None
    """This many of the newest stay."""
    clear_at_least: int | None = None
    """Clear only if this many tokens go, so that breaking the cache is worth it."""
    clear_tool_inputs: bool | Collection[str] = False
    """Clear the arguments too: of all tools, or of those named."""
    exclude_tools: Collection[str] = ()
    """Tools that are never cleared."""
    keep_thinking_turns: int | None = None
    """Anthropic: clear the thinking of all but this many turns."""
    compact_at: int | None = None
    """Anthropic or OpenAI Responses: the provider compacts during a call that is this long."""
    compact_on_demand_at: int | None = None
    """The same in a call of its own, which an Agent makes before a request that is this long."""
    compaction_instructions: str | None = None
    """Anthropic, with `compact_at`: replaces the prompt that writes the summary."""

    def __post_init__(self) -> None:
        for name in (*_TRIGGERS, "clear_at_least", "keep_thinking_turns", "keep_tool_uses"):
            if (value := getattr(self, name)) is not None:
                require_count(
                    value, f"ProviderReduction's {name}", least=int(name != "keep_tool_uses")
                )
        for name in ("exclude_tools", "clear_tool_inputs"):
            if name == "exclude_tools" or not isinstance(self.clear_tool_inputs, bool):
                names = require_names(getattr(self, name), f"ProviderReduction's {name}")
                object.__setattr__(self, name, names)
        details = (self.clear_at_least, self.clear_tool_inputs, self.exclude_tools)
        if not self.clear_tool_uses_at and (any(details) or self.keep_tool_uses is not None):
            raise InputError("The settings for clearing tool uses need clear_tool_uses_at too.")
        if self.compaction_instructions is not None:
            require_text(
                self.compaction_instructions, "ProviderReduction's compaction_instructions"
            )
        if self.compaction_instructions and not self.compact_at:
            raise InputError("compaction_instructions needs compact_at too.")
        if self.compact_on_demand_at and (self.compact_at or _edits_context(self)):
            raise InputError(
                "Compaction on demand cannot be combined with compact_at or context editing. "
                "Choose one."
            )


def compacts(wanted: ProviderReduction | None) -> bool:
    return bool(wanted and (wanted.compact_at or wanted.compact_on_demand_at))


def _edits_context(wanted: ProviderReduction) -> bool:
    return bool(wanted.clear_tool_uses_at or wanted.keep_thinking_turns)


def require_names(value: object, place: str) -> tuple[str, ...]:
    is_collection = isinstance(value, Collection) and not isinstance(value, str)
    names = tuple(value) if isinstance(value, Collection) else ()
    if not is_collection or not all(isinstance(name, str) and name.isprintable() for name in names):
        raise InputError(f"{place} must be a list of names, not {value!r:.60}.")
    return names


def require_support(wanted: ProviderReduction, format: Format) -> None:
    if format is not ANTHROPIC and (_edits_context(wanted) or wanted.compaction_instructions):
        raise InputError(
            f"Context editing and compaction instructions are Anthropic's, and {format.name} has "
            "neither. Leave them out: the policy's own steps clear old results in any format."
        )
    if compacts(wanted) and format not in (ANTHROPIC, RESPONSES):
        raise InputError(
            f"{format.name} has no compaction. Use 'anthropic' or 'openai-responses', or give the "
            "store a model, and threadkeep writes summaries itself."
        )
    least = _LEAST_ANTHROPIC_THRESHOLD
    if format is ANTHROPIC and wanted.compact_at and wanted.compact_at < least:
        raise InputError(
            f"Anthropic's compact_at is at least {least:,}. Raise it, or use compact_on_demand_at."
        )


def trigger_warnings(wanted: ProviderReduction, budget: int, fixed_tokens: int) -> list[str]:
    found = []
    for name in _TRIGGERS:
        trigger = getattr(wanted, name)
        guarded = name == "clear_tool_uses_at" and (wanted.clear_at_least or 0) >= _LEAST_HEADROOM
        if trigger and trigger >= budget:
            found.append(
                f"{name}={trigger:,} never fires, as requests are kept within the budget of "
                f"{budget:,}. Lower it, or raise the budget."
            )
        elif trigger and trigger < fixed_tokens + _LEAST_HEADROOM and not guarded:
            found.append(
                f"{name}={trigger:,} is so close to the {fixed_tokens:,} tokens of the system "
                "prompt and tools that it will keep breaking the cache. Raise it."
            )
    return found


def add_arguments(request: Json, wanted: ProviderReduction, format: Format) -> None:
    if format is RESPONSES and wanted.compact_at:
        request["context_management"] = [
            {"type": "compaction", "compact_threshold": wanted.compact_at}
        ]
    if format is not ANTHROPIC:
        return
    betas = [_EDITING_BETA] * _edits_context(wanted) + [_THRESHOLD_BETA] * bool(wanted.compact_at)
    if edits := _anthropic_edits(wanted):
        request["context_management"] = {"edits": edits}
    # A compaction block needs its beta for as long as it is replayed.
    for message in request["messages"][:2]:
        for block in message["content"]:
            if block["type"] == "compaction" and not wanted.compact_at:
                betas.append(_ON_DEMAND_BETA if block.get("signature") else _THRESHOLD_BETA)
    if betas:
        request["betas"] = list(dict.fromkeys(betas))


def _anthropic_edits(wanted: ProviderReduction) -> list[Json]:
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
