"""LangGraph's stored rows, and their export and pruning, none of which needs LangGraph."""

ADAPTER = "langgraph"
