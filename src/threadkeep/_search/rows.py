"""Where the index's rows live in a space's partition. This is part of the stored format."""

from typing import Final

# What the index is built from. A rebuild keeps these.
DOCUMENT: Final = b"d"  # + the document's key
SUPPRESSED: Final = b"x"  # + the log that holds a message + its number
CHANGED: Final = b"e"  # + a document's key, or a log, to look at again; holds a nonce
OWNER: Final = b"w"  # the partition that points at the space, for its embedding job

VERSION: Final = b"h"  # a nonce, swapped by every change to the rows below
MANIFEST: Final = b"i"
CURSOR: Final = b"k"  # + a log; how far it has been read
SEGMENT: Final = b"s"  # + its name
VECTORS: Final = b"v"  # + its name

DOCUMENT_KEY: Final = b"D"
"""Starts a document's key, as `keys.LOG_PREFIX` starts a log's."""
