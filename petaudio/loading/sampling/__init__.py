"""Which rows each rank gets in which batch, and where a restored run goes on. Nothing here does I/O."""
