"""Checking a dataset against its index."""
