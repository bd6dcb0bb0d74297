"""A small, durable agent loop. Start reading at loop.py."""
