"""Builds a model request from a session's log, in the steps that `pipeline.py` lists."""
