"""What goes into a request, and why."""
