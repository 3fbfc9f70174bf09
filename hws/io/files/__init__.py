"""Finds, recognises and opens input files, local or behind URLs, whatever their format."""
