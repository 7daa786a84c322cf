"""The loader: order, budget, workers, collation and device transfer."""
