"""The shallow members that join a model's deep networks, and the searches that choose them."""
