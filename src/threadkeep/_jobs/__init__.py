"""Background work: a queue in the store, and the worker that runs it."""
