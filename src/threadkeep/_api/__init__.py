"""The public objects, sync and async."""
