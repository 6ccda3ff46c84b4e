"""A pipeline with all that it works on, and what its runs keep in the store."""
