"""The interface on which an adapter for an agent framework is built."""
