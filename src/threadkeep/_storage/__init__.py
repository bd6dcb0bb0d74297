"""Rows in a database: the port, its three backends, and how keys and values are encoded."""
