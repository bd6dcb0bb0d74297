"""Prices thousands of turns quickly. Asking the price table for each would take seconds."""

from collections.abc import Mapping
from math import isclose

from threadkeep._errors import InputError
from threadkeep._models.profile import ModelProfile, Prices, cost_of
from threadkeep._providers.parts import Usage

_BAND = 16_384  # input tokens
_MILLION = 1_000_000


class Pricer:
    """Prices calls from flat rates, found once for each model and band of prompt sizes."""

    def __init__(self, given: Mapping[str, Prices] | None = None) -> None:
        self._given = given = {} if given is None else given
        if not isinstance(given, Mapping) or not all(isinstance(p, Prices) for p in given.values()):
            raise InputError("prices must map each model's name to a tk.Prices.")
        self._profiles: dict[tuple[str, bool, int], ModelProfile] = {}

    def cost(self, model: str, usage: Usage, *, long_cache: bool) -> float | None:
        key = (model, long_cache, usage.input // _BAND)
        if key not in self._profiles:
            self._profiles[key] = ModelProfile(
                model, prices=self._given.get(model) or _flat_rates(*key)
            )
        return cost_of(self._profiles[key], usage, long_cache=long_cache)


def _flat_rates(model: str, long_cache: bool, band: int) -> Prices | None:
    """The rates at a band's start, or None if they are unknown or change within the band."""

    def listed(usage: Usage) -> float:
        return cost_of(ModelProfile(model), usage, long_cache=long_cache) or 0.0

    low, high = max(band * _BAND, 1), (band + 1) * _BAND - 1
    if not (fresh := listed(Usage(low, 0))):
        return None
    rates = Prices(
        input=fresh / low * _MILLION,
        output=max(listed(Usage(low, _MILLION)) - fresh, 0),
        cache_read=listed(Usage(low, 0, cache_read=low)) / low * _MILLION,
        cache_write=listed(Usage(low, 0, cache_write=low)) / low * _MILLION,
    )
    mixed = Usage(high, 1_000, high // 2, high // 4)
    flat = cost_of(ModelProfile(model, prices=rates), mixed) or 0.0
    return rates if isclose(flat, listed(mixed)) else None
