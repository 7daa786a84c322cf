"""The stored format: index, writer and reader."""
