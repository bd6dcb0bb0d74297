"""Packets of task state: written from a log, checked, and applied."""
