"""Builds a packet from a session's log, and fits it to a budget."""
