"""Turns records and batches into what files hold: Arrow tables, NumPy arrays and JSON text."""
