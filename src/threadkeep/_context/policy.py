"""The caller's choices for building requests."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import asdict, dataclass, fields
from typing import Literal

from threadkeep._errors import InputError
from threadkeep._plain import Json, require_count
from threadkeep._providers.reduction import ProviderReduction, require_names

USER_SECTIONS = ("Facts about the user", "Requests")
SUMMARY_SECTIONS = (*USER_SECTIONS, "Decisions", "Open matters", "Next steps")


@dataclass(frozen=True, slots=True, kw_only=True)
class Policy:
    """How a request is kept within its budget. The steps run in this order, least loss first."""

    budget: int | None = None
    """Most tokens in a request. By default half the model's window and at most 100,000."""
    count_tokens: Callable[[str], int] | None = None
    """Counts a text in place of the built-in estimate, and is taken at its word. The log cannot
    hold a function, so in a new process context() with no format reduces no further, and warns."""
    recall: int | None = None
    """Most tokens of memory to add to each user turn; 0 for none. By default a 25th of the budget,
    from 200 to 1,500, beside the user's rules, profile and, while they are few, facts."""
    scopes: Collection[str] = ()
    """Shared scopes to recall from, beside the session's user."""

    recall_tool_output: bool = False
    """Also recall other sessions' tool calls and output, and the memories drawn from them."""
    compact_json: bool = True
    """Send JSON results minified, and arrays of objects as tables. A file's text is left alone."""
    offload: bool = True
    """Swap an oversized tool result for a preview and a handle."""
    offload_over: int | None = None
    """Do so for any result of more tokens than this, even while the request fits."""
    clear_thinking: bool = True
    """Drop earlier turns' thinking at a reduction. Models that bind it lose it regardless."""
    clear_results: bool = True
    """Swap old tool results for a handle, and old attachments for a note."""
    clear_inputs: bool = True
    """Swap the long arguments of old tool calls for a handle."""
    keep_results: int = 3
    """This many of the newest results go only with their turns."""
    keep_tools: Collection[str] = ()
    """Tools whose inputs and results are never shortened. They go only with their turns."""
    drop_turns: bool = True
    """Leave out whole turns, the oldest first."""
    identifiers: int = 500
    """Most tokens of identifiers in the record of what was left out. 0 leaves no record."""
    reduce_to: float | None = None
    """The share of the free room that old turns may still fill after a reduction. By default it
    follows from the prices of cache reads and writes."""
    summarize: bool = True
    """When the store has a model, a summary stands in for the turns that are dropped."""
    summary_sections: Sequence[str] = SUMMARY_SECTIONS
    """The titles under which a summary's claims stand."""
    summary_tokens: int | None = None
    """Most tokens in a summary. By default a fifth of the free room, up to 3,000."""
    handover: bool = False
    """The record alone stands in for dropped turns, within `summary_tokens`, and no summary."""
    provider: ProviderReduction | None = None
    """The provider's own context editing or compaction, beside these steps."""

    window: int | None = None
    """Send at most this many messages. It moves the prefix on every turn."""
    cache: Literal["short", "long", "off"] = "short"
    """The cache lifetime to ask for: the provider's default, its longer one, or no markers.
    Chat Completions has no longer one. Your own markers count towards the limit of four."""

    def __post_init__(self) -> None:
        for name in ("budget", "offload_over", "window", "summary_tokens"):
            if getattr(self, name) is not None:
                require_count(getattr(self, name), f"Policy's {name}", least=1)
        if self.recall is not None:
            require_count(self.recall, "Policy's recall")
        for name in ("keep_results", "identifiers"):
            require_count(getattr(self, name), f"Policy's {name}")
        for name in (field.name for field in fields(self) if field.type is bool):
            if not isinstance(getattr(self, name), bool):
                raise InputError(f"Policy's {name} must be True or False.")
        share = 0 if self.reduce_to is None else self.reduce_to
        if not isinstance(share, int | float) or not 0 <= share <= 1:
            raise InputError(f"Policy's reduce_to is {self.reduce_to!r}. Give a share from 0 to 1.")
        if self.cache not in ("short", "long", "off"):
            raise InputError(f"Policy's cache is {self.cache!r}. Use 'short', 'long' or 'off'.")
        if self.count_tokens is not None and not callable(self.count_tokens):
            raise InputError("Policy's count_tokens must be a function from a string to a number.")
        if self.provider is not None and not isinstance(self.provider, ProviderReduction):
            raise InputError("Policy's provider must be a threadkeep.ProviderReduction.")
        for name in ("keep_tools", "scopes"):
            names = require_names(getattr(self, name), f"Policy's {name}")
            object.__setattr__(self, name, tuple(sorted(names)))
        sections = require_names(self.summary_sections, "Policy's summary_sections")
        if not 0 < len(sections) <= 20 or not all(0 < len(name) <= 100 for name in sections):
            raise InputError("Policy's summary_sections takes 1 to 20 titles of 1 to 100 letters.")
        object.__setattr__(self, "summary_sections", sections)


_DEFAULTS = {f.name: f.default for f in fields(Policy) if f.name not in ("budget", "count_tokens")}


def settings(policy: Policy) -> Json:
    """What the log records of a policy: the settings that are not at their defaults."""
    changed = {k: v for k, usual in _DEFAULTS.items() if (v := getattr(policy, k)) != usual}
    return {**changed, "provider": asdict(policy.provider)} if policy.provider else changed


def from_settings(budget: int, recorded: Json) -> Policy:
    """Settings that a newer threadkeep logged, and this one lacks, are passed over."""
    known = _fields_of(Policy, recorded)
    if "provider" in known:
        known["provider"] = ProviderReduction(**_fields_of(ProviderReduction, known["provider"]))
    return Policy(**{**known, "budget": budget})


def _fields_of(kind: type, recorded: Json) -> Json:
    return {field.name: recorded[field.name] for field in fields(kind) if field.name in recorded}
