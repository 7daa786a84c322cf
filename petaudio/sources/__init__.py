"""Input formats, read as Arrow tables."""
