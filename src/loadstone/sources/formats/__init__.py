"""Readers that turn one file's bytes into chunks. They raise Blocked without a place, which the caller knows."""
