"""Compresses values with Zstandard, behind one byte that says how a value is stored."""

import sys
import threading

from threadkeep._storage.database import damaged, newer

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_MAX_EXPANDED = 2**30
# Past _ALWAYS_ALLOWED, a value is padded to at least this share of its size. So whatever a small
# row claims, reading it takes little memory.
_MAX_RATIO = 256
_ALWAYS_ALLOWED = 2**20
_MAX_WINDOW: dict[int, int] = {zstd.DecompressionParameter.window_log_max: 23}
_RAW, _ZSTD = b"\0", b"\1"
_local = threading.local()


def compress(data: bytes) -> bytes:
    if len(data) < 160:
        return _RAW + data
    # Taken out while in use, so that an interrupted call cannot leave half a frame for the next.
    compressor = _local.__dict__.pop("compressor", None) or zstd.ZstdCompressor(level=3)
    smaller: bytes = compressor.compress(data, zstd.ZstdCompressor.FLUSH_FRAME)
    _local.compressor = compressor
    if len(data) > _ALWAYS_ALLOWED:
        smaller = smaller.ljust(len(data) // _MAX_RATIO + 1, b"\0")
    return _ZSTD + smaller if len(smaller) < len(data) else _RAW + data


def expand(stored: bytes) -> bytes:
    if stored[:1] == _RAW:
        return stored[1:]
    if stored[:1] != _ZSTD:
        raise newer("A value has a compression") if stored else damaged("A stored value is empty")
    most = min(max(len(stored) * _MAX_RATIO, _ALWAYS_ALLOWED + 1), _MAX_EXPANDED)
    decompressor = zstd.ZstdDecompressor(options=_MAX_WINDOW)
    try:
        data = decompressor.decompress(stored[1:], most)
    except zstd.ZstdError as error:
        raise damaged(f"A stored value cannot be decompressed ({error})") from error
    if not decompressor.eof:
        raise damaged("A stored value is cut off, or expands further than any that was written")
    return data
