"""The Model Context Protocol tools, served over stdio or at /mcp."""
