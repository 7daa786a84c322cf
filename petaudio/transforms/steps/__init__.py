"""The built-in steps, and the adapter that runs users' functions."""
