"""The providers' message formats, as views over stored JSON."""
