"""Outputs that grow in a checkpoint's folder, so that a resume goes on where the last snapshot left them."""
