"""The largest rank that any weights give a rectifier network, on M templates per patch.

Start at `largest`. It bounds from above by `states`, and from below by explicit weights: `codes`
for networks that share none, `levels` for all, and `chains` for chains that share theirs. Each
works on a tree of windows, and fills in its weights by `wiring`. Where ranks are small, `measured`
searches for better weights.

All of those rest on one fact. Let a region *pass* if its patches on I and on J meet some test, and
let h be 1 if all of some disjoint regions pass, and 0 otherwise. Then h, as a matrix, is the
Kronecker product of the tests' matrices, so their ranks multiply. A network computes that AND: each
test raises an *alarm*, a channel that is 0 on a pass and at least 1 otherwise, and the maximum or
the mean of alarms is 0 only if all are.
"""
