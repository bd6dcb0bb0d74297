"""Reads the zip in which a vendor hands out an export. Nothing in it is written to disk."""

import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import PurePosixPath
from typing import IO

from threadkeep._errors import InputError
from threadkeep._parsing.files import chunks_of

SIGNATURES = (b"PK\x03\x04", b"PK\x05\x06")
MAX_UNPACKED_BYTES = 16 * 2**30
MAX_ATTACHMENT_BYTES = 32 * 2**20

_MOST_FILES = 500_000
_MOST_RATIO = 200  # conversations shrink about tenfold
_ANY_RATIO_BELOW = 64 * 2**20
_CONVERSATIONS = re.compile(r"conversations(?:[-_]\d+)?\.json")
_FILE_ID = re.compile(r"file[-_][A-Za-z0-9]+")


class Archive:
    """An export's conversations, and the files that were attached to them, by id."""

    def __init__(self, file: IO[bytes], name: str) -> None:
        self._name = name
        if not file.seekable():
            raise InputError(f"{name} is a zip, which cannot be piped. Give its path.")
        with self._reading():
            self._zip = zipfile.ZipFile(file)
        members = [member for member in self._zip.infolist() if not member.is_dir()]
        unpacked = sum(member.file_size for member in members)
        most = min(max(file.seek(0, 2) * _MOST_RATIO, _ANY_RATIO_BELOW), MAX_UNPACKED_BYTES)
        if unpacked > most or len(members) > _MOST_FILES:
            raise InputError(
                f"{name} unpacks to {unpacked >> 20:,} MB in {len(members):,} files, and the limit "
                f"for a zip of its size is {most >> 20:,} MB in {_MOST_FILES:,}. "
                "If you trust it, unzip it and import its conversations.json."
            )
        self._unread = {member.filename for member in members}
        self._attachments = {
            found[0]: member for member in members if (found := _FILE_ID.match(_base(member)))
        }
        self._conversations = [one for one in members if _CONVERSATIONS.fullmatch(_base(one))]
        if not self._conversations:
            raise InputError(
                f"{name} holds no conversations.json, so it is no export of ChatGPT or claude.ai. "
                "Unzip it, and import the files inside."
            )

    @property
    def unread(self) -> int:
        return len(self._unread)

    @property
    def size(self) -> int:
        """How many bytes the conversations unpack to."""
        return sum(member.file_size for member in self._conversations)

    def conversations(self) -> Iterator[tuple[str, Iterator[bytes]]]:
        """Give each file of conversations: its name, and its bytes in pieces."""
        for member in sorted(self._conversations, key=lambda member: member.filename):
            yield f"{self._name}/{member.filename}", self._chunks(member)

    def attachment(self, id: str) -> bytes | None:
        """Give a file's bytes, unless it is missing or too large."""
        member = self._attachments.get(id)
        if member is None or member.file_size > MAX_ATTACHMENT_BYTES:
            return None
        return b"".join(self._chunks(member))

    def _chunks(self, member: zipfile.ZipInfo) -> Iterator[bytes]:
        self._unread.discard(member.filename)
        with self._reading(), self._zip.open(member) as file:
            yield from chunks_of(file, self._name, member.file_size)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, OSError) as error:
            raise InputError(
                f"{self._name} is a zip that cannot be read ({error}). Download it again, "
                "or unzip it and import its conversations.json."
            ) from error


def _base(member: zipfile.ZipInfo) -> str:
    return PurePosixPath(member.filename).name
