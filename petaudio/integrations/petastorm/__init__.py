"""Petastorm's Spark converter and its loader."""
