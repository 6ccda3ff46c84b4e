"""The one publisher that SQL databases share. They differ by a `Dialect` and a `Link`."""
