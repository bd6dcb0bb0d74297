"""Hands a session's task over."""

from threadkeep._api.resources import Resources


class Handovers:
    _resources: Resources


class AsyncHandovers:
    """The same methods, awaited."""
