"""Keeps what was parsed out of memory until it is needed."""

import tempfile
import threading
import weakref

from threadkeep._errors import InputError

_IN_MEMORY = 4 * 2**20

Slot = tuple[int, int]
"""Where a spool holds something: its offset and its size."""


class Spool:
    """A temporary file with no name, which only its owner can read, and which goes with this."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY)  # noqa: SIM115
        self._lock = threading.Lock()
        weakref.finalize(self, self._file.close)

    def put(self, data: bytes) -> Slot:
        with self._lock:
            try:
                return self._file.seek(0, 2), self._file.write(data)
            except OSError as error:
                raise InputError(
                    f"A temporary file cannot be written: {error.strerror}. "
                    "Set TMPDIR to a folder with as much room as the input takes."
                ) from error

    def get(self, slot: Slot) -> bytes:
        with self._lock:
            self._file.seek(slot[0])
            return self._file.read(slot[1])
