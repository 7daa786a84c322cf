"""Reading and writing a dataset's Parquet files."""
