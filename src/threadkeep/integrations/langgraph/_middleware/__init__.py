"""ThreadkeepMiddleware and the memory tools, for LangChain's agents and plain nodes."""
