"""What the writers of all formats build on: staged and live output, and the order and the types of rows."""
