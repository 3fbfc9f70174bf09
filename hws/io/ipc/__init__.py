"""Arrow's own format, also known as Feather: files, and streams."""
