"""The `query` source: the rows of a query on a database."""
