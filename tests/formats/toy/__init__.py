"""A made-up provider, whose messages have neither a "role" nor a "content"."""
