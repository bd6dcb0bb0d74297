"""Checks what a model claims about a conversation: by code first, then by a second model call."""
