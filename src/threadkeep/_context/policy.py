"""The caller's choices for building requests."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, fields
from typing import Literal

from threadkeep._errors import InputError
from threadkeep._plain import Json, require_count


@dataclass(frozen=True, slots=True, kw_only=True)
class Policy:
    """How a request is kept within its budget. The steps run in this order, least loss first."""

    budget: int | None = None
    """Most tokens in a request. By default half the model's window and at most 100,000."""
    count_tokens: Callable[[str], int] | None = None
    """Counts a text in place of the built-in estimate, and is taken at its word."""
    recall: int = 0
    """Most tokens of memory to add to each user turn."""

    offload: bool = True
    """Swap an oversized tool result for a preview and a handle."""
    offload_over: int | None = None
    """Do so for any result of more tokens than this, even while the request fits."""
    clear_thinking: bool = True
    """Drop earlier turns' thinking at a reduction. Models that bind it lose it regardless."""
    clear_results: bool = True
    clear_inputs: bool = True
    keep_results: int = 3
    """This many of the newest results go only with their turns."""
    keep_tools: Collection[str] = ()
    """Tools whose inputs and results are never shortened. They go only with their turns."""
    drop_turns: bool = True
    identifiers: int = 500
    """Most tokens in the note of identifiers that were left out. 0 leaves no note."""
    reduce_to: float = 0.4
    """The share of the free room that old turns may still fill after a reduction."""

    window: int | None = None
    """Send at most this many messages. It moves the prefix on every turn."""
    cache: Literal["short", "long", "off"] = "short"
    """The cache lifetime to ask for: the provider's default, its longer one, or no markers."""

    def __post_init__(self) -> None:
        for name in ("budget", "offload_over", "window"):
            if getattr(self, name) is not None:
                require_count(getattr(self, name), f"Policy's {name}", least=1)
        for name in ("recall", "keep_results", "identifiers"):
            require_count(getattr(self, name), f"Policy's {name}")
        for name in ("offload", "clear_thinking", "clear_results", "clear_inputs", "drop_turns"):
            if not isinstance(getattr(self, name), bool):
                raise InputError(f"Policy's {name} must be True or False.")
        if not isinstance(self.reduce_to, int | float) or not 0 <= self.reduce_to <= 1:
            raise InputError(f"Policy's reduce_to is {self.reduce_to!r}. Give a share from 0 to 1.")
        if self.cache not in ("short", "long", "off"):
            raise InputError(f"Policy's cache is {self.cache!r}. Use 'short', 'long' or 'off'.")
        if self.count_tokens is not None and not callable(self.count_tokens):
            raise InputError("Policy's count_tokens must be a function from a string to a number.")
        tools = self.keep_tools
        is_collection = isinstance(tools, Collection) and not isinstance(tools, str)
        if not is_collection or not all(isinstance(name, str) for name in tools):
            raise InputError("Policy's keep_tools must be a list of tool names.")
        object.__setattr__(self, "keep_tools", tuple(sorted(tools)))


_DEFAULT = Policy()
_UNRECORDED = ("budget", "count_tokens")


def settings(policy: Policy) -> Json:
    """What the log records of a policy: the settings that are not at their defaults."""
    chosen = ((f.name, getattr(policy, f.name)) for f in fields(policy))
    return {k: v for k, v in chosen if k not in _UNRECORDED and v != getattr(_DEFAULT, k)}
