"""A rank's loop, its instances, and the ends of their streams."""
