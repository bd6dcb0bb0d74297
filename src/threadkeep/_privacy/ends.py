"""Masks only the two ends of a text that is too long to be read whole on the reply path."""

from collections.abc import Callable
from typing import Final

LONGEST_SECRET: Final = 16_500
"""In characters, with room to spare: the filter takes up to 16,000 for a private key."""


def masked_ends(text: str, mask: Callable[[str], str], chars: int) -> str:
    """About `chars` from each end. More is masked than is kept, so that no secret is halved."""
    reach = chars + LONGEST_SECRET
    if len(text) <= 2 * reach:
        masked = mask(text)
        return masked if len(masked) <= 2 * chars else f"{masked[:chars]}\n…\n{masked[-chars:]}"
    return f"{mask(text[:reach])[:chars]}\n…\n{mask(text[-reach:])[-chars:]}"
