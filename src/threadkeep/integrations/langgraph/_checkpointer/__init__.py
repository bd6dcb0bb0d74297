"""ThreadkeepSaver, which keeps each thread's checkpoints in the session with its messages."""
