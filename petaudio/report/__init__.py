"""A look at a dataset, as text and as a page."""
