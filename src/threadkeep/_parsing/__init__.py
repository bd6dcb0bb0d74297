"""Reads JSON files and times as people write them, with errors that say where and why."""
