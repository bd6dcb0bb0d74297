"""Pruning: which entries go, which have to stay, and removing them."""
