"""The Pydantic AI adapter."""
