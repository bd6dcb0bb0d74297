"""The settings that ask a provider to reduce the prompt on its side."""

from collections.abc import Collection
from dataclasses import dataclass

from threadkeep._errors import InputError
from threadkeep._plain import require_count, require_text
from threadkeep._providers.base import Format
from threadkeep._providers.registry import FORMATS, one_of

# A trigger this close to the fixed part of a request fires again within a few turns.
_LEAST_HEADROOM = 5_000
_TRIGGERS = ("clear_tool_uses_at", "compact_at", "compact_on_demand_at")


@dataclass(frozen=True, slots=True, kw_only=True)
class ProviderReduction:
    """The provider's own context editing and compaction. Triggers are in input tokens.

    A setting that the provider lacks raises InputError. Anthropic needs its beta for as long as a
    compaction is in the history, and an empty ProviderReduction() is enough to put it in a request.
    """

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
    if not format.edits_context and (_edits_context(wanted) or wanted.compaction_instructions):
        raise InputError(
            f"Context editing and compaction instructions are Anthropic's, and {format.name} has "
            "neither. Leave them out: the policy's own steps clear old results in any format."
        )
    if compacts(wanted) and not format.compacts:
        able = one_of(sorted(repr(known.name) for known in FORMATS if known.compacts))
        raise InputError(
            f"{format.name} has no compaction. Use {able}, or give the store a model, and "
            "threadkeep writes summaries itself."
        )
    format.check_reduction(wanted)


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
