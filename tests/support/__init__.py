"""Throwaway servers and projects for the tests."""
