"""One reader for each kind of transcript: messages, requests, and threadkeep's own exports."""
