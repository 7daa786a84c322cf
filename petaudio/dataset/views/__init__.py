"""Datasets made of other datasets' rows: filters, splits and mixes."""
