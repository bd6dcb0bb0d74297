"""`Memory`: one user's or one shared scope's memories."""
