"""The gateway: a proxy that speaks the providers' APIs, and keeps a session behind each call."""
