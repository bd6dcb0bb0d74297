"""Agents as tools: their sessions, the calls that they answer, and the format of a result."""
