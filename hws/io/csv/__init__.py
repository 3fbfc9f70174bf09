"""CSV and TSV. `rows` is the one tokenizer; the endless sources use it too, with the same rules for types."""
