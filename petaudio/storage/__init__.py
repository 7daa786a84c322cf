"""Paths and URLs, and the files behind them."""
