"""`Session`, and the groups of methods that make it up."""
