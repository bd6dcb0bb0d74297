"""The OpenAI Agents adapter."""
