"""The training loop, EM and geometry learning."""
