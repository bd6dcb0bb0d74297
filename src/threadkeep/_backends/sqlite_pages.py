"""Clears the part of a SQLite file's pages that `secure_delete` misses.

SQLite zeroes a row where it lies when it is deleted. But when it has rebuilt a page earlier, to
balance a tree, copies of rows stay in the gap between that page's cell pointers and its cells.
No statement reaches a gap except VACUUM, which rewrites everything. SQLite never reads one, so
zeroing it changes no data, however the write is interrupted.
"""

import struct
from collections.abc import Iterator
from contextlib import contextmanager

import apsw

_PAGES_AT_ONCE = 256
# The header's length, by the first byte of a tree's page.
_HEADER_BYTES = {0x02: 12, 0x05: 12, 0x0A: 8, 0x0D: 8}
_HEADER = struct.Struct(">xHHH")
_FREE_BLOCK = struct.Struct(">HH")
# Other pages start with a page number, which from here on could begin with one of those bytes.
_MOST_PAGES = 0x02 << 24


def clear_gaps(path: str, page_size: int, pages: int) -> bool:
    """Zero every gap. Returns False if a page shows that only a rewrite can clean the file.

    The caller holds the write lock, and has moved the whole write-ahead log into the file.
    """
    if pages >= _MOST_PAGES:
        return False
    zeros = bytes(page_size)
    with _opened(path) as file:
        for offset, page in _tree_pages(file, page_size, pages):
            free, cells, content = _HEADER.unpack_from(page)
            start, end = _HEADER_BYTES[page[0]] + 2 * cells, content or 1 << 16
            if not start <= end <= page_size or not _are_zeroed(page, free, end, zeros):
                return False
            if not zeros.startswith(page[start:end]):
                if not _lie_beyond(page, cells, end):
                    return False
                file.xWrite(zeros[start:end], offset + start)
        file.xSync(apsw.SQLITE_SYNC_FULL)
    return True


@contextmanager
def _opened(path: str) -> Iterator[apsw.VFSFile]:
    """Opens it through SQLite, since closing a plain descriptor drops the process's locks."""
    file = apsw.VFSFile("", path, [apsw.SQLITE_OPEN_MAIN_DB | apsw.SQLITE_OPEN_READWRITE, 0])
    try:
        yield file
    finally:
        file.xClose()


def _tree_pages(file: apsw.VFSFile, size: int, pages: int) -> Iterator[tuple[int, bytes]]:
    """Each page of a tree with its offset, except the first, which holds only the schema."""
    for first in range(1, pages, _PAGES_AT_ONCE):
        data = file.xRead(min(_PAGES_AT_ONCE, pages - first) * size, first * size)
        for at in range(0, len(data) - size + 1, size):
            if data[at] in _HEADER_BYTES:
                yield first * size + at, data[at : at + size]


def _are_zeroed(page: bytes, block: int, floor: int, zeros: bytes) -> bool:
    """Whether the page's free blocks are empty, as they are unless a writer left its rows there."""
    while block:
        if not floor <= block <= len(page) - _FREE_BLOCK.size:
            return False
        following, size = _FREE_BLOCK.unpack_from(page, block)
        if not zeros.startswith(page[block + _FREE_BLOCK.size : block + size]):
            return False
        block, floor = following, block + _FREE_BLOCK.size
    return True


def _lie_beyond(page: bytes, cells: int, end: int) -> bool:
    """Whether every cell starts after the gap, so that a damaged header costs no row."""
    return all(at >= end for at in struct.unpack_from(f">{cells}H", page, _HEADER_BYTES[page[0]]))
