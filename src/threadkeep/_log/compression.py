"""Zstandard, behind one byte that says how a value is stored."""

import sys
import threading

from threadkeep._log.database import damaged

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_MAX_EXPANDED = 2**30
_RAW, _ZSTD = b"\0", b"\1"
_local = threading.local()


def compress(data: bytes) -> bytes:
    if len(data) < 160:
        return _RAW + data
    # Taken out while in use, so that an interrupted call cannot leave half a frame for the next.
    compressor = _local.__dict__.pop("compressor", None) or zstd.ZstdCompressor(level=3)
    smaller: bytes = compressor.compress(data, zstd.ZstdCompressor.FLUSH_FRAME)
    _local.compressor = compressor
    return _ZSTD + smaller if len(smaller) < len(data) else _RAW + data


def expand(stored: bytes) -> bytes:
    if stored[:1] == _RAW:
        return stored[1:]
    decompressor = zstd.ZstdDecompressor()
    try:
        data = decompressor.decompress(stored[1:], _MAX_EXPANDED)
    except zstd.ZstdError as error:
        raise damaged(f"A stored value cannot be decompressed ({error})") from error
    if stored[:1] != _ZSTD or not decompressor.eof:
        raise damaged("A stored value is cut off or uses an unknown compression")
    return data
