"""What is known of a model by its name: window, prices, and rules for caching and thinking."""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, field, fields, replace
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from threadkeep._errors import InputError
from threadkeep._plain import require_count, require_text
from threadkeep._providers.listings import listings
from threadkeep._providers.profile import Rules, facts_of
from threadkeep._providers.registry import FORMATS, format_named
from threadkeep._providers.tokens import TokenRules

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, Provider

UNKNOWN_MODEL_BUDGET = 32_000
LARGEST_DEFAULT_BUDGET = 100_000


@dataclass(frozen=True, slots=True)
class Prices:
    """US dollars for a million tokens. Cache prices that are left out equal `input`.

    They hold for every service tier, and for audio and images as for text.
    """

    input: float
    output: float
    _: KW_ONLY
    cache_read: float | None = None
    cache_write: float | None = None
    cache_write_1h: float | None = None
    """For writes that last an hour. It equals `cache_write` if it is left out."""
    extras: Mapping[str, float] | None = field(default=None, hash=False)
    """US dollars for each use of what `Usage.extras` counts, as in `{"web_searches": 0.01}`."""

    def __post_init__(self) -> None:
        if not isinstance(self.extras, Mapping | None):
            raise InputError("Prices' extras must map names to US dollars.")
        named = {one.name: getattr(self, one.name) for one in fields(self) if one.name != "extras"}
        for name, price in [*named.items(), *(self.extras or {}).items()]:
            is_price = isinstance(price, int | float) and 0 <= price < math.inf
            if not is_price and not (price is None and str(name).startswith("cache_")):
                raise InputError(f"Prices' {name} is {price!r:.40}. Give a number from 0 up.")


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


def request_rules(format_name: str, profile: ModelProfile | None, budget: int | None) -> Rules:
    """A model's rules, with the room for one message's images, which leaves some for the talk."""
    room = max(budget or 0, default_budget(profile)) * 3 // 4
    name = profile.name if profile else None
    return replace(rules_for(format_name, profile), image_tokens=room, counted_as=name)


@lru_cache(maxsize=256)
def known_rules(format_name: str, model: str | None) -> Rules:
    """The rules that the format's profile has for a model."""
    facts: dict[str, Any] = {**facts_of(format_named(format_name).profile, model)}
    return Rules(**{one.name: facts[one.name] for one in fields(Rules) if one.name in facts})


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
    listed = listing(profile.name)
    return listed[1].context_window if listed else None


def default_budget(profile: ModelProfile | None) -> int:
    """A budget well under the window: the reply needs room, and long prompts answer worse."""
    if profile and not profile.window and _has_large_window(profile.name):
        return LARGEST_DEFAULT_BUDGET
    window = window_of(profile)
    return min(window // 2, LARGEST_DEFAULT_BUDGET) if window else UNKNOWN_MODEL_BUDGET


@lru_cache(maxsize=256)
def listing(name: str) -> "tuple[Provider, ModelInfo] | None":
    """The price table's entry for a model, and its seller."""
    # Loading the price table takes most of a second, so it waits until a figure is needed.
    from genai_prices.data_snapshot import get_snapshot

    for seller, reference in listings(name):
        with suppress(LookupError):
            return get_snapshot().find_provider_model(reference, None, seller, None)
    return None
