"""What a model with given weights does model. Start at `entanglement`."""
