"""Sources whose rows are in columns already: in memory, in Spark or in Parquet."""
