"""Who is calling: bearer tokens, OpenID Connect, and the limits on each caller."""
