"""From a query to hits: what it asks for, scores, relevance and the final selection."""
