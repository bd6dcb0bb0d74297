"""Claude through Anthropic's Messages API and SDK."""
