"""Retention, deletion, erasure, checking and copying."""
