"""Chooses how deep a reduction cuts, from the prices of reading and writing the cache."""

from threadkeep._context.reduce.sizer import Sizer
from threadkeep._models.pricing import cost_of
from threadkeep._models.profile import ModelProfile
from threadkeep._providers.parts import Usage

_USUAL_READ, _USUAL_WRITE, _LONG_WRITE = 0.1, 1.25, 2.0  # beside 1 for plain input
_PREMIUM = 1.02  # what keeping old turns may cost, beside the deepest cut
_SHARES = [n / 50 for n in range(21)]
_PRICED_TOKENS = 10_000


def share_to_keep(sizer: Sizer, least: int, growth: float) -> float:
    """The share of the free room that old turns may fill, in a request of at least `least`.

    A kept token is written once more and then read in every call, and it brings the next reduction
    nearer. So the deepest cut is the cheapest, and this keeps what adds little to that price.
    `growth` is the tokens that a call adds.
    """
    if sizer.policy.reduce_to is not None:
        return sizer.policy.reduce_to
    read, write = _prices(sizer)
    free = max(sizer.budget - least, 1)

    def cost_of_a_call(share: float) -> float:
        size, calls = least + free * share, max(free * (1 - share) / growth, 1)
        again = (size - sizer.fixed) * (write - read) / calls
        return growth * write + (size + sizer.budget) / 2 * read + again

    most = cost_of_a_call(0) * _PREMIUM
    return max((share for share in _SHARES if cost_of_a_call(share) <= most), default=0)


def _prices(sizer: Sizer) -> tuple[float, float]:
    """What it costs to read and to write a cached token, in any one unit."""
    cache, inputs = sizer.policy.cache, sizer.target.inputs
    if cache == "off" and inputs.format.strict_turns:
        return 1, 1
    profile, n = (
        sizer.profile or (ModelProfile(inputs.model) if inputs.model else None),
        _PRICED_TOKENS,
    )
    read = cost_of(profile, Usage(n, 0, cache_read=n))
    write = cost_of(profile, Usage(n, 0, cache_write=n), long_cache=cache == "long")
    if read is not None and write:
        return read, write
    return _USUAL_READ, _LONG_WRITE if cache == "long" else _USUAL_WRITE
