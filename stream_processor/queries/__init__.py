"""Read-only queries of stored results and of the pipeline's status."""
