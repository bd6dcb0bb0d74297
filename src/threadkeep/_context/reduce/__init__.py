"""Keeps a request within its budget, by shortening results, dropping turns and summaries."""
