"""Digests of values, code and files by their content, the same in every process. Stored keys are made of them."""
