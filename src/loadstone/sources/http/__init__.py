"""The `http` source: a web API, page after page."""
