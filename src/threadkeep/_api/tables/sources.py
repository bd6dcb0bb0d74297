"""A source is a part of the store that is read as one, and only when it has changed."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol

from threadkeep._errors import CorruptionError
from threadkeep._storage.database import Database

Fields = dict[str, object]
"""A row's values by column. A column that is left out is NULL."""


class Output(Protocol):
    """Takes what is read from one source."""

    is_settled: bool
    """Clear it if the rows may change without any write, so that the next run reads them too."""

    def row(self, table: str, fields: Fields) -> None:
        """A row that is given twice counts once."""

    def damaged(self, error: CorruptionError, session: str | None = None) -> None:
        """Report what could not be read, and so has no rows."""


class SourceKind(NamedTuple):
    """How to find and read the sources of some tables."""

    letter: str  # begins the names of its sources
    tables: tuple[str, ...]
    # Each source's key, as often as it has parts, with bytes that change when that part does.
    survey: Callable[[Database], Iterator[tuple[bytes, bytes]]]
    read: Callable[[Database, bytes, Output], None]
