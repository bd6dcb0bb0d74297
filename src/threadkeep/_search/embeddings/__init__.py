"""Embedders, and the job that gives passages their vectors."""
