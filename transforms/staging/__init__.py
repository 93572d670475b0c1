"""Batches to Parquet files that wait to be published."""
