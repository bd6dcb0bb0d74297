"""The checks that call a real model: `check-provider` and `memory score`."""
