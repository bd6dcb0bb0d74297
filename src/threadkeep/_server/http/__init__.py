"""HTTP plumbing that every route shares: JSON, errors, request bodies and the router."""
