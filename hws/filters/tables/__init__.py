"""The table filters. They work on Arrow columns, and their expressions are DuckDB's SQL."""
