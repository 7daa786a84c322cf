"""Looking at a sample of a source, and planning row groups from it."""
