"""Sessions as append-only logs, written once above the backend port."""
