"""Measuring post-transform rows, and planning row groups from them."""
