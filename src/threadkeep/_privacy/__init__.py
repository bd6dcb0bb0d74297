"""Finds credentials and personal details in text, and masks them."""
