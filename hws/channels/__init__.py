"""Moves frames between ranks. It knows no task and no plan."""
