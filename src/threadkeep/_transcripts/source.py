"""A file that is being read: what its readers need, and what they found and passed over."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from threadkeep._providers.base import Format


@dataclass(slots=True)
class Source:
    """One file. `kinds` counts its conversations by their kind, and `skipped` what was left out."""

    path: str
    format: Format | None = None
    """The format that the caller says that plain messages are in."""
    kinds: Counter[str] = field(default_factory=Counter)
    skipped: Counter[str] = field(default_factory=Counter)
    attachment: Callable[[str], bytes | None] = lambda id: None

    def skip(self, what: str, count: int = 1) -> None:
        if count:
            self.skipped[what[:80]] += count
