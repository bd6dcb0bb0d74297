"""A store's operations: pruning, deleting, erasing, exporting, copying and checking."""

from threadkeep._log.database import Database


class Upkeep:
    _db: Database
