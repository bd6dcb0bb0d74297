"""LangGraph's stored rows, and their erasure, export and pruning, none of which needs LangGraph."""

ADAPTER = "langgraph"
