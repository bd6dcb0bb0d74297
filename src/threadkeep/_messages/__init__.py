"""Messages of any provider: how they are recognised, checked, stored and converted."""
