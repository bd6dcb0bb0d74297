"""What is learned about a user or a scope, and how it is kept."""
