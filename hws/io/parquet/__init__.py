"""Parquet, through Arrow."""
