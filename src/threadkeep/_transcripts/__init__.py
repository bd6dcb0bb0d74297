"""Parses transcript files, imports their conversations into a store, and exports sessions."""
