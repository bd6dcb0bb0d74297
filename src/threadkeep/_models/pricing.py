"""Prices a call in US dollars. A cost is right, or it is None."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, datetime
from math import isclose

from threadkeep._errors import InputError
from threadkeep._models.profile import ModelProfile, Prices, listing
from threadkeep._providers.parts import Usage
from threadkeep._providers.usage import is_billed_as_text

_BAND = 16_384  # input tokens
_MILLION = 1_000_000


def cost_of(
    profile: ModelProfile | None,
    usage: Usage,
    *,
    long_cache: bool = False,
    at: datetime | None = None,
) -> float | None:
    """The cost of a call, or None if its usage or any of its prices is not known.

    `long_cache` says how long cache writes last where the usage does not.
    """
    if usage.unreported:
        return None
    if usage.billed is not None and not (profile and profile.prices):
        return usage.billed
    if profile is None:
        return None
    # Some servers report the cached tokens beside the prompt's, not as a part of them.
    if (cached := usage.cache_read + usage.cache_write) > usage.input:
        usage = replace(usage, input=usage.input + cached)
    hour = usage.cache_write * long_cache if usage.cache_write_1h is None else usage.cache_write_1h
    hour = min(hour, usage.cache_write)
    if profile.prices:
        return _at_given_prices(profile.prices, usage, hour)
    return _at_listed_prices(profile.name, usage, hour, at or datetime.now(UTC))


def without_cache(usage: Usage) -> Usage:
    """The same call, had nothing been cached."""
    cached = usage.cache_read + usage.cache_write
    prompt = usage.input + cached if cached > usage.input else usage.input
    extras = {name: count for name, count in usage.extras.items() if not name.startswith("cache_")}
    return Usage(prompt, usage.output, extras=extras, tier=usage.tier, unreported=usage.unreported)


def all_cached(usage: Usage) -> Usage:
    """The same call, had its whole prompt been read from the cache."""
    plain = without_cache(usage)
    return replace(plain, cache_read=plain.input)


def _uses(usage: Usage) -> dict[str, int]:
    """The extras that are billed on top. Those that count tokens are a part of the totals."""
    return {name: count for name, count in usage.extras.items() if not name.endswith("_tokens")}


def _at_given_prices(prices: Prices, usage: Usage, hour: int) -> float | None:
    uses, each = _uses(usage), prices.extras or {}
    if not uses.keys() <= each.keys():
        return None
    read = prices.input if prices.cache_read is None else prices.cache_read
    write = prices.input if prices.cache_write is None else prices.cache_write
    write_1h = write if prices.cache_write_1h is None else prices.cache_write_1h
    fresh = usage.input - usage.cache_read - usage.cache_write
    caching = usage.cache_read * read + (usage.cache_write - hour) * write + hour * write_1h
    tokens = (fresh * prices.input + caching + usage.output * prices.output) / _MILLION
    return tokens + sum(count * each[name] for name, count in uses.items())


def _at_listed_prices(name: str, usage: Usage, hour: int, at: datetime) -> float | None:
    if (listed := listing(name)) is None:
        return None
    import genai_prices

    seller, model = listed
    context = None
    if usage.tier:
        offered = (
            variant.when
            for variant in model.price_variants or ()
            if [*variant.when.values()] == [usage.tier]
            and (variant.constraint is None or variant.constraint.active(at))
        )
        if (context := next(offered, None)) is None:
            return None
    # The table takes whatever it has no price for as free, or as text.
    rates = vars(model.get_prices(at, context))
    for extra in usage.extras:
        rate = extra.replace("_tokens", "_mtok") if extra.endswith("_tokens") else f"{extra}_kcount"
        if rates.get(rate) is None and not is_billed_as_text(extra, model.id):
            return None
    counts = genai_prices.Usage(
        input_tokens=usage.input,
        output_tokens=usage.output,
        cache_read_tokens=usage.cache_read,
        cache_write_tokens=usage.cache_write,
        cache_write_1h_tokens=hour or None,
        **usage.extras,
    )
    prices_writes_alike = rates.get("cache_write_1h_mtok") is None
    if usage.cache_write_1h and rates.get("cache_write_mtok") and prices_writes_alike:
        return None
    try:
        price = model.calc_price(counts, seller, genai_request_timestamp=at, price_context=context)
    except ValueError:  # the counts contradict each other, or overlap in a way that is not told
        return None
    return float(price.total_price)


class Pricer:
    """Prices thousands of calls quickly. Asking the price table for each would take seconds.

    It finds flat rates once for each model, period of prices and band of prompt sizes.
    """

    def __init__(self, given: Mapping[str, Prices] | None = None) -> None:
        self._given = given = {} if given is None else given
        if not isinstance(given, Mapping) or not all(isinstance(p, Prices) for p in given.values()):
            raise InputError("prices must map each model's name to a tk.Prices.")
        self._rates: dict[tuple[str, int, int], Prices | None] = {}

    def cost(
        self, model: str | None, usage: Usage, at: datetime, *, long_cache: bool = False
    ) -> float | None:
        profile = None
        if model:
            is_plain = not (usage.tier or usage.extras or usage.billed is not None)
            prices = self._given.get(model) or (self._flat(model, usage, at) if is_plain else None)
            is_long = usage.cache_write_1h or (long_cache and usage.cache_write)
            if is_long and prices and prices.cache_write_1h is None and model not in self._given:
                prices = None
            profile = ModelProfile(model, prices=prices)
        return cost_of(profile, usage, long_cache=long_cache, at=at)

    def _flat(self, model: str, usage: Usage, at: datetime) -> Prices | None:
        if (listed := listing(model)) is None:
            return None
        key = (model, id(listed[1].get_prices(at)), usage.input // _BAND)
        if key not in self._rates:
            self._rates[key] = _flat_rates(model, key[2], at)
        return self._rates[key]


def _flat_rates(model: str, band: int, at: datetime) -> Prices | None:
    """The rates at a band's start, or None if they are unknown or change within the band."""

    def listed(usage: Usage) -> float:
        return cost_of(ModelProfile(model), usage, at=at) or 0.0

    low, high = max(band * _BAND, 1), (band + 1) * _BAND - 1
    if not (fresh := listed(Usage(low, 0))):
        return None
    rates = Prices(
        input=fresh / low * _MILLION,
        output=max(listed(Usage(low, _MILLION)) - fresh, 0),
        cache_read=listed(Usage(low, 0, low)) / low * _MILLION,
        cache_write=listed(Usage(low, 0, 0, low)) / low * _MILLION,
        cache_write_1h=listed(Usage(low, 0, 0, low, cache_write_1h=low)) / low * _MILLION or None,
    )
    mixed = Usage(high, 1_000, high // 2, high // 4)
    flat = cost_of(ModelProfile(model, prices=rates), mixed) or 0.0
    return rates if isclose(flat, listed(mixed)) else None
