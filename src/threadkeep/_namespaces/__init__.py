"""Where a user's derived data lives, so that one erasure removes all of it."""
