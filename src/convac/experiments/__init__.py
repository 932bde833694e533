"""The demo and the papers' experiments."""
