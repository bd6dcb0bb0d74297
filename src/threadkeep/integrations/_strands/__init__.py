"""The Strands adapter."""
