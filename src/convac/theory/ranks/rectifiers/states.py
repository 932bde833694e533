"""Upper bounds for any activation: count the states that each side can put a region in.

Two fillings of a region's patches on I are one *state* if the region's channels agree on them,
whatever J holds. A rank is at most the root's states on either side. A window has at most the
product of its regions' states, and fewer where several lie wholly on one side:

- Under full sharing, t like regions of n states give a multiset, C(n + t - 1, t); under a maximum,
  a set of at most t.
- A maximum takes one of its arguments' values, so each channel has at most 1 + sum(n - 1).

The output is linear in the root's channels, so the last window gives more: see `last_window`. Where
kernels overlap, regions have no states of their own, and only a last mean gives a bound.
"""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple, final

from convac.aliases import Mask
from convac.structure.architecture import Architecture
from convac.theory.network import SIDES, Network
from convac.theory.ranks.overlaps.circuit import Sides, circuit_of


class States(NamedTuple):
    counts: tuple[int, int]
    """On I and on J. A side with no patch here has one."""
    kind: int
    """Regions of one kind are the same function of their patches."""


def most_rank(network: Network, mask: Mask) -> tuple[int, str]:
    """Return a bound on the rank of any weights and features, and the name of its method."""
    plan = network.plan
    sides = Sides(mask, plan.leaf_dimensions)
    bounds = {"templates": sides.full_rank}
    if plan.is_decomposable:
        counter = _StateCounts(network, mask)
        bounds |= {"states": min(counter.states[-1].counts), "last window": counter.last_window()}
    elif set(plan.levels[-1].pools) == {"average"} and (circuit := circuit_of(plan)):
        # Each of the last convolutions has at most a state for each filling of what it reads.
        fields = (circuit.gates[gate].patches for gate in circuit.layers[-2])
        bounds["last window"] = _sum_of_functions(list(map(sides.counts, fields)))
    if network.architecture.activation == "linear":
        bounds["last window"] = min(2, bounds["templates"])  # h is a sum over the patches
    method = min(bounds, key=bounds.__getitem__)
    return bounds[method], method


def least_shallow_width(
    architecture: Architecture, ranks: Sequence[tuple[int, Mask]]
) -> int | None:
    """Return the width that a shallow network of the same pooling needs for ranks across masks.

    By `last_window`, with m patches on the smaller side, a maximum of r channels has a rank of at
    most 1 + r m (M - 1). A mean has at most 2, so the result is None for a higher one.
    """
    if architecture.pool == "average":
        return 1 if all(rank <= 2 for rank, _ in ranks) else None
    steps = ((rank - 1, int(min(mask.sum(), (~mask).sum()))) for rank, mask in ranks if rank > 1)
    return max((-(-rest // (m * (architecture.features - 1))) for rest, m in steps), default=1)


def _product(counts: Iterable[tuple[int, int]]) -> tuple[int, int]:
    tally = Counter(counts).items()
    on_i, on_j = (math.prod(each[side] ** times for each, times in tally) for side in SIDES)
    return on_i, on_j


def _sum_of_functions(counts: Sequence[tuple[int, int]]) -> int:
    """Bound the rank of a constant plus functions with these many states on I and on J.

    A function of n states on I is a function of J alone plus n - 1 products, and likewise for J.
    All the functions of one side alone add up to a single product.
    """
    rows, columns = (any(each[side] > each[1 - side] for each in counts) for side in SIDES)
    return sum(min(each) - 1 for each in counts) + 1 + (rows and columns)


@final
class _StateCounts:
    """The states of every region of a decomposable network."""

    def __init__(self, network: Network, mask: Mask) -> None:
        dimensions = zip(mask.ravel().tolist(), network.plan.leaf_dimensions.tolist(), strict=True)
        leaves = [(count, 1) if in_i else (1, count) for in_i, count in dimensions]
        architecture = network.architecture
        self.graph, self.plan = architecture.geometry.regions, network.plan
        self.widths = self.plan.pooled_widths()
        self.is_symmetric = (
            architecture.sharing == "full"
            and not architecture.is_recurrent
            and (network.shared_features or not network.is_model)
        )
        self.architecture = architecture
        kinds: dict[object, States] = {}
        self.states = [kinds.setdefault(each, States(each, len(kinds))) for each in leaves]
        fillings = leaves.copy()
        for region in range(len(leaves), len(self.graph)):
            level, windows = int(self.graph.level[region]), self.windows(region)
            # The weights that blend a region's splits are its own.
            key = level, frozenset(windows[0].items()), region if len(windows) > 1 else None
            if not architecture.geometry.is_tree:
                fillings.append(_product(fillings[at] for at in self.graph.children(region)))
            if key not in kinds:
                on_i, on_j = _product(self.pooled(level, window) for window in windows)
                if len(windows) > 1:
                    on_i, on_j = min(on_i, fillings[-1][0]), min(on_j, fillings[-1][1])
                kinds[key] = States((on_i, on_j), len(kinds))
            self.states.append(kinds[key])

    def windows(self, region: int) -> list[Counter[States]]:
        """Return the members of each of a region's splits."""
        return [Counter(self.states[at] for at, _ in split) for split in self.graph.splits(region)]

    def pooled(self, level: int, window: Counter[States]) -> tuple[int, int]:
        """Return a window's states on both sides."""
        is_maximum = set(self.plan.levels[level - 1].pools) == {"max"}
        counts = []
        for side in SIDES:
            mixed, alone = 1, 1
            for each, times in window.items():
                count = each.counts[side]
                if each.counts[1 - side] > 1:
                    mixed *= count**times
                elif not self.is_symmetric:
                    alone *= count**times
                elif is_maximum:
                    alone *= sum(math.comb(count, size + 1) for size in range(min(times, count)))
                else:
                    alone *= math.comb(count + times - 1, times)
            values, channels = self.maxima(window, side), self.widths[level]
            if is_maximum and channels * (values.bit_length() - 1) < alone.bit_length():
                alone = min(alone, values**channels)
            counts.append(mixed * alone)
        return counts[0], counts[1]

    def maxima(self, window: Counter[States], side: int) -> int:
        """Return how many values a channel's maximum takes, over the regions of one side alone."""
        return 1 + sum(
            (each.counts[side] - 1) * (1 if self.is_symmetric else times)
            for each, times in window.items()
            if each.counts[1 - side] == 1
        )

    def last_window(self) -> int:
        """Bound the rank of a linear function of the root's channels. Splits and groups add.

        The averaged channels are a sum of functions of one region each. The channels of a maximum
        depend on the regions wholly on I through one number each. So they lie in the span of the
        indicators of those numbers' values, times any function of the other regions' states on I.
        A product's rank is at most the product of its factors'.
        """
        level, total = self.plan.levels[-1], 0
        sizes = [self.architecture.widths[-1]]
        sizes.append(self.widths[-1] - sizes[0])
        pools = Counter[str]()
        for pool, size in zip(level.pools, sizes, strict=False):
            pools[pool] += size
        for window in self.windows(len(self.graph) - 1):
            counts = [each.counts for each in window.elements()]
            mixed = _product(each for each in counts if min(each) > 1)
            if pools["average"]:
                total += _sum_of_functions(counts)
            if pools["max"]:
                total += min(
                    mixed[side] * (1 + pools["max"] * (self.maxima(window, side) - 1))
                    for side in SIDES
                )
            total += pools["product"] * math.prod(map(min, counts))
        return total
