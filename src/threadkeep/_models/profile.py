"""What is known of a model by its name: window, prices, and rules for caching and thinking."""

import math
from dataclasses import KW_ONLY, dataclass, fields, replace
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from threadkeep._errors import InputError
from threadkeep._plain import require_count, require_text
from threadkeep._providers.parts import Usage
from threadkeep._providers.profile import Rules, facts_of
from threadkeep._providers.registry import FORMATS, format_named
from threadkeep._providers.tokens import TokenRules

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, Provider

UNKNOWN_MODEL_BUDGET = 32_000
LARGEST_DEFAULT_BUDGET = 100_000


@dataclass(frozen=True, slots=True)
class Prices:
    """US dollars for a million tokens. Cache prices that are left out equal `input`."""

    input: float
    output: float
    _: KW_ONLY
    cache_read: float | None = None
    cache_write: float | None = None

    def __post_init__(self) -> None:
        for field in fields(self):
            price = getattr(self, field.name)
            is_price = isinstance(price, int | float) and 0 <= price < math.inf
            if not is_price and price is not field.default:
                raise InputError(f"Prices' {field.name} is {price!r:.40}. Give a number from 0 up.")


@dataclass(frozen=True, slots=True)
class ModelProfile:
    """A model's name, with any facts about it that should override what threadkeep knows."""

    name: str
    _: KW_ONLY
    window: int | None = None
    """Most tokens in a request and its reply together."""
    prices: Prices | None = None
    cache_markers: bool | None = None
    """Whether it takes cache markers."""
    cache_min_tokens: int | None = None
    """The shortest prefix that it caches."""
    binds_thinking: bool | None = None
    """Whether it refuses thinking once anything before that has changed."""
    system_messages: bool | None = None
    """Whether it takes system messages in mid-conversation."""

    def __post_init__(self) -> None:
        require_text(self.name, "A model's name", limit=2048)
        for name in ("window", "cache_min_tokens"):
            if getattr(self, name) is not None:
                require_count(getattr(self, name), f"ModelProfile's {name}", least=1)
        for name in ("cache_markers", "binds_thinking", "system_messages"):
            if not isinstance(getattr(self, name), bool | None):
                raise InputError(f"ModelProfile's {name} must be True, False or None.")
        if not isinstance(self.prices, Prices | None):
            raise InputError("ModelProfile's prices must be a threadkeep.Prices.")


def to_profile(model: object) -> ModelProfile | None:
    if model is None or isinstance(model, ModelProfile):
        return model
    if not isinstance(model, str):
        raise InputError(f"model must be a name or a ModelProfile, not {type(model).__name__}.")
    return ModelProfile(model)


def rules_for(format_name: str, profile: ModelProfile | None) -> Rules:
    if profile is None:
        return known_rules(format_name, None)
    names = ("cache_markers", "cache_min_tokens", "binds_thinking", "system_messages")
    overrides = {name: value for name in names if (value := getattr(profile, name)) is not None}
    if profile.binds_thinking is not None:
        overrides["names_model"] = True  # so the caller's word stands, whatever the replies say
    return replace(known_rules(format_name, profile.name), **overrides)


@lru_cache(maxsize=256)
def known_rules(format_name: str, model: str | None) -> Rules:
    """The rules that the format's profile has for a model."""
    facts: dict[str, Any] = {**facts_of(format_named(format_name).profile, model)}
    return Rules(
        **{field.name: facts[field.name] for field in fields(Rules) if field.name in facts}
    )


@lru_cache(maxsize=256)
def token_rules(format_name: str, model: str | None) -> TokenRules:
    """How a model counts tokens. It takes its tokenizer along when another API serves it."""
    for format in (format_named(format_name), *FORMATS):
        if rules := facts_of(format.token_profile, model).get("tokens"):
            return rules
    return TokenRules()


@lru_cache(maxsize=256)
def _has_large_window(model: str) -> bool:
    return any(facts_of(format.profile, model).get("large_window") for format in FORMATS)


def window_of(profile: ModelProfile | None) -> int | None:
    if profile is None or profile.window:
        return profile.window if profile else None
    listed = _listing(profile.name)
    return listed[1].context_window if listed else None


def default_budget(profile: ModelProfile | None) -> int:
    """A budget well under the window: the reply needs room, and long prompts answer worse."""
    if profile and not profile.window and _has_large_window(profile.name):
        return LARGEST_DEFAULT_BUDGET
    window = window_of(profile)
    return min(window // 2, LARGEST_DEFAULT_BUDGET) if window else UNKNOWN_MODEL_BUDGET


def cost_of(
    profile: ModelProfile | None, usage: Usage, *, long_cache: bool = False
) -> float | None:
    """The cost of a call in US dollars, or None for a model with no known prices."""
    if profile is None:
        return None
    # Some servers report the cached tokens beside the prompt's, not as a part of them.
    if (cached := usage.cache_read + usage.cache_write) > usage.input:
        usage = replace(usage, input=usage.input + cached)
    if prices := profile.prices:
        read = prices.input if prices.cache_read is None else prices.cache_read
        write = prices.input if prices.cache_write is None else prices.cache_write
        fresh = usage.input - cached
        caching = usage.cache_read * read + usage.cache_write * write
        return (fresh * prices.input + caching + usage.output * prices.output) / 1e6
    if (listed := _listing(profile.name)) is None:
        return None
    import genai_prices

    tokens = genai_prices.Usage(
        input_tokens=usage.input,
        output_tokens=usage.output,
        cache_read_tokens=usage.cache_read,
        cache_write_tokens=usage.cache_write,
        cache_write_1h_tokens=usage.cache_write if long_cache else None,
    )
    return float(listed[1].calc_price(tokens, listed[0]).total_price)


@lru_cache(maxsize=256)
def _listing(name: str) -> "tuple[Provider, ModelInfo] | None":
    # Loading the price table takes most of a second, so it waits until a figure is needed.
    from genai_prices.data_snapshot import get_snapshot

    for reference in (name, name.partition(":")[2]):
        for provider in (None, "aws"):
            try:
                return get_snapshot().find_provider_model(reference, None, provider, None)
            except LookupError:
                continue
    return None
