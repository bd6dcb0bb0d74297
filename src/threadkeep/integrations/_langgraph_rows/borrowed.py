"""The private helpers that LangGraph's adapter shares with the core. It imports no others.

Its stored format is written with the core's codec, and its checks and errors are the core's.
"""

from threadkeep._log.catalog import Named, named, require_id
from threadkeep._log.reader import session_name
from threadkeep._messages.convert import continues
from threadkeep._models.runtime import run_sync
from threadkeep._plain import MAX_DEPTH, Json, Refusal, require_count, require_text
from threadkeep._providers.errors import is_overflow
from threadkeep._providers.fields import count, text_at, without
from threadkeep._providers.parts import MediaKind, Role, from_base64
from threadkeep._providers.reduction import require_names
from threadkeep._storage import clock
from threadkeep._storage.codec import UNREADABLE, pack, unpack
from threadkeep._storage.compression import compress, expand
from threadkeep._storage.database import attempts, damaged, newer
from threadkeep._storage.keys import digest as text_digest

__all__ = [
    "MAX_DEPTH",
    "UNREADABLE",
    "Json",
    "MediaKind",
    "Named",
    "Refusal",
    "Role",
    "attempts",
    "clock",
    "compress",
    "continues",
    "count",
    "damaged",
    "expand",
    "from_base64",
    "is_overflow",
    "named",
    "newer",
    "pack",
    "require_count",
    "require_id",
    "require_names",
    "require_text",
    "run_sync",
    "session_name",
    "text_at",
    "text_digest",
    "unpack",
    "without",
]
