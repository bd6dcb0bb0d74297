"""Helpers for the formats' readers of usage."""

# What providers call the service that their list prices are for.
_ORDINARY = ("default", "standard", "auto", "on_demand", "global", "not_available", "unspecified")


def tier_of(*names: object) -> str | None:
    """The names of a call's tier, speed or region that bear on its price, joined by "+"."""
    told = (name.lower() for name in names if isinstance(name, str) and name)
    return "+".join(name for name in dict.fromkeys(told) if name not in _ORDINARY) or None


def counted(**counts: int) -> dict[str, int]:
    """The counts that are not zero, for `Usage.extras`."""
    return {name: count for name, count in counts.items() if count}
