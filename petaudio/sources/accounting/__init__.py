"""The one check, after any format has read a source, of what its rows leave unexplained."""
