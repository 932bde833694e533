"""Separation ranks of linear, product-pooled networks whose kernels overlap.

A patch enters such a network's terms more than once, so its output is no tensor of coefficients.
The rank here is that of its values on M templates per patch, I against J.

Start at `bounds`. It reads the network as a `circuit`, bounds it from above by `ceilings`, and
from below by the decomposable network inside it, by `pieces`, and by its `values` on templates.
"""
