"""The link between ranks, over MPI."""
