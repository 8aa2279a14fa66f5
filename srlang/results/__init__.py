"""What a search has found: the front, the choice of `best`, and queries. It changes no search."""
