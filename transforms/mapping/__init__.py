"""Users' functions, rows and batches."""
