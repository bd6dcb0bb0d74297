"""The gateway: a proxy that speaks the providers' own APIs, and keeps a session behind each call."""
