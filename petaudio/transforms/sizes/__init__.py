"""The size of rows after a transform: from their lengths, and by measuring a few."""
