"""Keeps plain tables of a store's contents in another database, or in Parquet files."""
