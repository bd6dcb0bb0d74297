"""The tour that `threadkeep demo` gives, and its sample conversation."""
