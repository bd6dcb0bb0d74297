"""Replays a transcript: rebuilds, checks and prices the request before every reply."""
