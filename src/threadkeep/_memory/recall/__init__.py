"""What a search or a request may show of past messages and memories, and its wording."""
