"""Adapters for agent frameworks. Each needs its extra."""
