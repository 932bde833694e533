"""The nn.Module, its representations and its queries."""
