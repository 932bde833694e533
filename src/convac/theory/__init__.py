"""Tensors, ranks, entanglement and dense gain. Imports no torch."""
