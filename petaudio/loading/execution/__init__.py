"""The threads, or the process, that make batches."""
