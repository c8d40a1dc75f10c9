"""Arrays, tables and files as batches of rows, and results back in the same container."""
