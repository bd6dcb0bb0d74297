"""Continues a task from a packet."""

from threadkeep._api.resources import Resources


class Resuming:
    _resources: Resources
