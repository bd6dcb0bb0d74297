"""What is remembered across sessions."""

from threadkeep._api.resources import Resources


class Memories:
    _resources: Resources


class AsyncMemories:
    """The same methods, awaited."""
