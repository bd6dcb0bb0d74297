"""Learning memories from a session: what is read, what is asked, and what is kept."""
