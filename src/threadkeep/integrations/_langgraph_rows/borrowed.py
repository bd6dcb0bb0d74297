"""The private helpers that the LangGraph adapter shares with the core. It imports no others.

Its stored format is written with the core's codec, and its errors are worded as the core's are.
"""

from threadkeep._log.catalog import Named, named, require_id
from threadkeep._log.reader import session_name
from threadkeep._plain import MAX_DEPTH, Json, Refusal, plain, require_count, require_text
from threadkeep._storage import clock
from threadkeep._storage.codec import UNREADABLE, pack, unpack
from threadkeep._storage.compression import compress, expand
from threadkeep._storage.database import attempts, damaged, newer
from threadkeep._storage.keys import digest as text_digest

__all__ = [
    *("MAX_DEPTH", "UNREADABLE", "Json", "Named", "Refusal", "attempts", "clock", "compress"),
]
