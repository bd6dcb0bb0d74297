"""Takes a packet up: verifies it against its logs, and starts its successor."""
