"""CSV and TSV. `reader` reads files and `growing` endless sources, and both judge by the other modules."""

#: In the metadata of a reader's planned schema: its files have a header and no rows.
BLANK = b"hws:blank"
