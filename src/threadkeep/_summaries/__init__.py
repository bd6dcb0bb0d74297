"""Summaries that a model writes and code checks."""
