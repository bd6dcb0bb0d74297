"""Where the benchmarks write: temporary folders, and a PostgreSQL server of their own."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from harness.results import NotRunError


@contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="threadkeep-bench-") as name:
        yield Path(name)


def postgres_server() -> Any:
    """A context manager: the tests' real server, on loopback."""
    from tests.services.postgres import Postgres
    from tests.services.programs import MissingServiceError

    try:
        return Postgres()
    except MissingServiceError as error:
        raise NotRunError(str(error)) from error
