"""A namespace's history: Parquet files, and the changes in Redis that they do not hold yet."""
