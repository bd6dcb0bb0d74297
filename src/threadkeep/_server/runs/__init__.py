"""Runs of a hosted agent or graph, whose events are kept in the store."""
