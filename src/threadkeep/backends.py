"""The backends, and the port for writing another. `threadkeep.open` takes any of them."""

from typing import TYPE_CHECKING

from threadkeep._storage import urls as _urls
from threadkeep._storage.port import ANY, Backend, Check, Delete, Operation, Put
from threadkeep._storage.sqlite.backend import SQLiteBackend

if TYPE_CHECKING:
    from threadkeep._storage.dynamodb.backend import DynamoDBBackend as DynamoDBBackend
    from threadkeep._storage.postgres.backend import PostgresBackend as PostgresBackend

# The two server backends are left out, so that `import *` works without their drivers.
__all__ = [
    "ANY",
    "Backend",
    "Check",
    "Delete",
    "Operation",
    "Put",
    "SQLiteBackend",
]


def __getattr__(name: str) -> object:
    if name == "PostgresBackend":
        return _urls.postgres_backend()
    if name == "DynamoDBBackend":
        return _urls.dynamodb_backend()
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
