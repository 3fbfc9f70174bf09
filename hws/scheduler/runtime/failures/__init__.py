"""Records that fail: trying again, collecting them, and keeping a crash from the rank."""
