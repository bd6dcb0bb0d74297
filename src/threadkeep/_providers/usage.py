"""Helpers for the formats' readers of usage."""

import re

# What providers call the service that their list prices are for.
_ORDINARY = ("default", "standard", "auto", "on_demand", "global", "not_available", "unspecified")
# The models whose one rate for input or output is known to cover these tokens too.
_HEARS_AT_TEXT_RATE = (
    r"gemini-(1\.5|flash-1\.5|2\.0-flash-lite|[\d.]+-pro|pro|3\.[5-9]|[4-9]|robotics)"
)
_AT_TEXT_RATE = {
    "input_audio_tokens": _HEARS_AT_TEXT_RATE,
    "cache_audio_read_tokens": _HEARS_AT_TEXT_RATE,
    "output_audio_tokens": r"-tts|live-translate",
}


def is_billed_as_text(extra: str, model: str) -> bool:
    """Whether a model is known to have no rate of its own for one of `Usage.extras`."""
    return extra in _AT_TEXT_RATE and bool(re.search(_AT_TEXT_RATE[extra], model))


def tier_of(*names: object) -> str | None:
    """The names of a call's tier, speed or region that bear on its price, joined by "+"."""
    told = (name.lower() for name in names if isinstance(name, str) and name)
    return "+".join(name for name in dict.fromkeys(told) if name not in _ORDINARY) or None


def counted(**counts: int) -> dict[str, int]:
    """The counts that are not zero, for `Usage.extras`."""
    return {name: count for name, count in counts.items() if count}
