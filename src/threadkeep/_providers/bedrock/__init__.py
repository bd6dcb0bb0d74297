"""Amazon Bedrock: its Converse API, Claude through InvokeModel, and its embeddings."""
