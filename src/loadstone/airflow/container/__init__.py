"""The module that deployed files run."""
