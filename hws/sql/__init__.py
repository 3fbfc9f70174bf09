"""SQL as DuckDB reads it, for the table filters, flows and workflows."""
