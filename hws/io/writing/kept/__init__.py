"""Former names."""
