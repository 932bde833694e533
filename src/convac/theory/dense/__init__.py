"""What skips buy: the `gain`, `advice` for a budget, and a dense network in other forms."""
