"""Rows in DuckDB and Arrow: sessions, stored relations, checks, and helpers for columns and headers."""
