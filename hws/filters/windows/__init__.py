"""Windows by key, over time or over a count of records, and the watermarks that close those on event time."""
