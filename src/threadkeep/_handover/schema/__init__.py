"""What a packet is: its records, its JSON form, and how it reads to a model or a person."""
