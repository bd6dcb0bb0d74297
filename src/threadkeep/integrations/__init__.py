"""Adapters for agent frameworks. Each needs its extra."""

__all__: list[str] = []
