"""What all layers need, and users do not. It knows nothing of streams or topologies."""
