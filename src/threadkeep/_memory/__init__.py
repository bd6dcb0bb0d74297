"""Long-term memory. `repo` stores it, `changes` alters it, `learning` and `injection` use it."""
