"""Search over a user's messages and documents. Start at `search.Search`.

`search`, `query`, `documents` and `embedders` are light to import. The rest loads numpy.
"""
