"""Functions as tools: their schemas, cached results and permissions, and the built-in ones."""
