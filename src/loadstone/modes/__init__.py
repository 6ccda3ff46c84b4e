"""What a load does to a table, planned once for every destination."""
