"""The largest rank that any weights give a rectifier network, on M templates per patch.

A patch's *digit* is the number of its template, from 0 to T - 1.

The lower bounds are explicit weights, and rest on one fact. Let a region *pass* if its patches on I
and on J meet some test, and let h be 1 if all of some disjoint regions pass, and 0 otherwise. Then
h, as a matrix, is the Kronecker product of the tests' matrices, so their ranks multiply. A network
computes that AND: each test raises an *alarm*, a channel that is 0 on a pass and at least 1
otherwise, and the maximum or the mean of alarms is 0 only if all are.

Start at `largest`, which takes the upper bound from `states`, and the best of these lower ones:

- `codes`, for networks that share no weights. `lanes` finds its channels.
- `levels` and `level_tests`, for all networks.
- `pairs` for wider kernels, and `chains` for chains that share their weights.
- `search`, where ranks are small enough to be `measured`.

Each works on one of `trees`, and returns a `witness.Construction` that fills in a `wiring`.
"""
