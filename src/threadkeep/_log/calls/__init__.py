"""Model calls: the request that each reply answered, and the ledger of what they used."""
