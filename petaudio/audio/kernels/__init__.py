"""Loops that numba compiles, which run without the GIL. Executors never import them, as numba is slow to import."""
