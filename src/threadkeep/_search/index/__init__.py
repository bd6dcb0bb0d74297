"""The stored index of one owner's messages and documents, and keeping it up to date."""
