"""Each module here defines the subcommands on one subject, and is imported when one is run."""
