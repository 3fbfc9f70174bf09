"""Recording what a run did, and answering questions about it."""
