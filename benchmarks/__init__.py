"""The demo and the benchmarks. Run them from the repository's root, as `python -m benchmarks.NAME`."""
