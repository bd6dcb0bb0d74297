"""Turns a window and a reduction into the messages that a provider accepts."""
