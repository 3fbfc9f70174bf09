"""CSV and TSV. `rows` is the one tokenizer; the endless sources use it too, with the same rules for types."""

#: In the metadata of a reader's planned schema: its files have a header and no rows.
BLANK = b"hws:blank"
