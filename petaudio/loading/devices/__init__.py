"""Sending batches to a device, within its budget."""
