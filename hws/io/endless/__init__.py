"""Readers with no end. None of them blocks: with nothing to give, it yields `Wait`."""
