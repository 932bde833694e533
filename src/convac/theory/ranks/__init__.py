"""What an architecture can model: bounds on its separation and CP ranks.

Start at `separation`. It bounds from above by `cuts` and from below by `flows`, both over
`subtrees`, and closes a gap by `saturation`, `covering`, `tied`, `splitting`, `grid` or `probes`.
Full cores reach those through `lowering`, and chains that share their weights have their own lower
bounds in `recurrent`. Kernels wider than 1 have their own bounds, in `overlaps`, and so do
rectifier networks, in `rectifiers`.
"""
