"""Where the gateway's index lives. This is part of the stored format."""

from typing import Final

BOOKMARKS: Final = b"h"
"""In a log's partition, the rows that list the keys which point at it from the index."""


def bookmarks(key: bytes) -> bytes:
    """Name the partition of a key of the index, which is a letter and then a digest."""
    return b"H" + key[1:2]
