"""Looking after a store: retention, erasure, export, backup and integrity checks."""
