"""ThreadkeepStore and ThreadkeepCache, which keep a graph's items in each user's rows."""
