"""Probing, decoding and encoding audio files."""
