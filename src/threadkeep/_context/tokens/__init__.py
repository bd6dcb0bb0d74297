"""Counts tokens: the built-in estimate, media, and correction by reported usage."""
