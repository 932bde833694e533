"""Ways to run a plan on torch tensors."""
