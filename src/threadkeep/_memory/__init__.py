"""Long-term memory. `book` stores it, `changes` alters it, `learning` and `injection` use it."""
