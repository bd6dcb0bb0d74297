"""A store's operations: pruning, deleting, erasing, exporting, copying and checking."""

from threadkeep._api.resources import Resources


class Upkeep:
    _resources: Resources


class AsyncUpkeep:
    """The same methods, awaited."""
