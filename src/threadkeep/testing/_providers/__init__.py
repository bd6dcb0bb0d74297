"""The simulated side of each provider's API: one module for each, listed in `registry`."""
