"""Memories as they are stored, and every way to change, forget and export them."""
