"""Calls to a model, whichever provider serves it, and what is known of its window and prices."""
