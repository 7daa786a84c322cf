"""Dividing the memory budget, and the buffers that batches are made in."""
