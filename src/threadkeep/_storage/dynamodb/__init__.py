"""The DynamoDB backend, with S3 for large values."""
