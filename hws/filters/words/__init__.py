"""Word count on blocks of UTF-8, with no Python code run for each word."""
