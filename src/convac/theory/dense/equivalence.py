"""Rewrite a network's weights for a simpler architecture.

Everything between two poolings is linear, so it is one matrix. That matrix is found by running
the block on the identity. Channels that skip the block become further rows of it.
"""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple, final

import numpy as np
from numpy.typing import NDArray

from convac.structure.architecture import Architecture
from convac.structure.checks import MAX_WEIGHTS, integer
from convac.structure.plan import Level, Weights
from convac.structure.regions import Indices
from convac.structure.walk import add_skips, run_block
from convac.theory.scope import require_decomposable, require_diagonal, require_products
from convac.theory.snapshot import Snapshot

Matrices = NDArray[np.float64]


class _Home(NamedTuple):
    """Where an old channel group lies in the new network: among one convolution's channels."""

    convolution: int
    start: int
    size: int
    is_dropped: bool = False

    @property
    def channels(self) -> slice:
        return slice(self.start, self.start + self.size)


def standard_architecture(architecture: Architecture) -> Architecture:
    """Return the architecture without skips or blocks that holds every function of this one.

    >>> from convac import Architecture
    >>> standard_architecture(Architecture.from_decay(3, 8, 0.5, 1, features=4))
    Architecture(Geometry(sequence, 8, 3 levels), features=4, widths=(12, 12, 6))
    """
    return _layout(architecture)[0]


def useful_widths(architecture: Architecture, widths: Sequence[int]) -> tuple[int, ...]:
    """Lower the widths to those that an unshared tree of this geometry can make use of.

    The products of the children's channels span all that a window can make. At the root, one
    child can take each output's combination instead.
    """
    require_products(architecture, "counting useful channels", average_skips=True)
    if not architecture.geometry.is_layered:
        return tuple(widths)
    useful = [architecture.features]
    if architecture.cores == "full":  # a bond follows its window, and the first one its features
        sizes = (max(len(each.children) for each in at.cores) for at in architecture.plan.levels)
        for window, width in zip([1, *sizes], widths, strict=False):
            useful.append(min(width, useful[-1] ** min(window, 64)))
        return tuple(useful[1:])
    for level, width in zip(architecture.plan.levels, widths, strict=True):
        below, window = useful[-1], max(windows.shape[1] for windows in level.windows)
        last = min(below, architecture.outputs) if len(useful) == len(widths) else below
        useful.append(min(width, below ** min(window - 1, 64) * last))
    return tuple(useful[1:])


def standard_snapshot(snapshot: Snapshot) -> Snapshot:
    """Return the same function as a network without skips or blocks."""
    return _rewrite(snapshot, *_layout(snapshot.architecture))


def collapsed_snapshot(snapshot: Snapshot) -> Snapshot:
    """Return the same function with one convolution to a block; skips between blocks remain."""
    architecture = snapshot.architecture
    if architecture.block_size == 1:
        return snapshot
    return _rewrite(snapshot, *_layout(architecture, carry=architecture.skip_merge == "concat"))


def top_degree_snapshot(snapshot: Snapshot) -> Snapshot:
    """Return the terms of degree N, as a standard network. Average-pooled skips add none."""
    require_products(snapshot.architecture, "a part of top degree", average_skips=True)
    return _rewrite(snapshot, *_layout(snapshot.architecture, drop_averages=True))


def _layout(
    old: Architecture, carry: bool = False, drop_averages: bool = False
) -> tuple[Architecture, list[list[_Home]]]:
    """Return the new architecture, and the homes of the old groups as each level pools them."""
    require_diagonal(old, "the conversion to a standard network")
    require_decomposable(old, "the conversion to a standard network")
    if old.activation != "linear":
        raise ValueError(f"only linear convolutions can be combined, not {old.activation!r} ones")
    homes = [[_Home(-1, 0, old.features)]]
    widths, sharing = [], old.sharing
    for number, level in enumerate(old.plan.levels):
        width, pooled = 0, []
        for (size, former), pool in zip(_leaving(old, number, homes), level.pools, strict=True):
            if carry and former:
                pooled.append(former)
                continue
            is_averaged = pool != old.pool
            if is_averaged and not drop_averages:
                raise ValueError(
                    f"skips pooled by {pool} cannot join a convolution that is pooled by "
                    f"{old.pool}; this needs skip_pool={old.pool!r}"
                )
            # The average over a window of one keeps its degree, so the rows then differ by edge.
            is_dropped = is_averaged and not _is_alone(level).any()
            sharing = "none" if is_averaged and not is_dropped else sharing
            pooled.append(_Home(number, width, size, is_dropped))
            width += 0 if is_dropped else size
        homes.append(pooled)
        widths.append(width)
    spans = {(s // old.block_size, t // old.block_size) for s, t in old.connections if carry}
    skips = [(source, target) for source, target in spans if target >= source + 2]
    new = Architecture(old.geometry, old.features, widths, old.outputs, sharing, skips=skips)
    return new.replace(pool=old.pool, skip_pool=old.skip_pool if skips else "product"), homes


def _leaving(
    old: Architecture, number: int, homes: list[list[_Home]]
) -> list[tuple[int, _Home | None]]:
    """Return the size of each group that leaves a block, with its home if it only passed by."""
    link = old.plan.levels[number].first_link
    groups: list[tuple[int, _Home | None]] = [(home.size, home) for home in homes[link.source]]
    entry = old.plan.levels[link.source - 1].addition if link.source else None
    for addition, step in zip([entry, *(s.addition for s in link.steps)], link.steps, strict=False):
        if addition:
            groups = [(groups[0][0], None), *(groups[position] for position in addition.keeps)]
        groups = [(step.weights.block.rows, None), *(groups[position] for position in step.keeps)]
    return groups


def _is_alone(level: Level) -> NDArray[np.bool_]:
    """Return which of a level's edges are the only one in their window."""
    alone = np.zeros(sum(windows.size for windows in level.windows), dtype=bool)
    for windows in level.windows:
        alone[windows] = windows.shape[1] == 1
    return alone


def _rewrite(snapshot: Snapshot, new: Architecture, homes: list[list[_Home]]) -> Snapshot:
    if new.is_recurrent:  # it has neither skips nor blocks
        return snapshot
    old = snapshot.plan
    vector = np.zeros(integer("the number of weights", new.plan.weight_count, most=MAX_WEIGHTS))

    def entering(source: int, target: int, rows: Indices) -> list[Matrices]:
        """The old groups of some regions, as matrices over what a new convolution reads."""
        reads = _newest_first(source - 1, *(s for s, t in new.skips if t == target))
        columns = np.repeat(reads, [new.channels(convolution) for convolution in reads])
        groups = []
        for home in homes[source]:
            group = np.zeros((1, home.size, len(columns)))
            if home.convolution in reads and not home.is_dropped:
                chosen = np.flatnonzero(columns == home.convolution)[home.channels]
                group[0, np.arange(home.size), chosen] = 1
            groups.append(group)
        addition = old.levels[source - 1].addition if source else None
        return add_skips(_LinearMaps(snapshot.weights, rows), addition, groups)

    for number, (level, new_level) in enumerate(zip(old.levels, new.plan.levels, strict=True)):
        for link, new_link in zip(level.links, new_level.links, strict=True):
            block, index = new_link.first_weights
            edges = np.unique(index, return_index=True)[1]  # one edge for each matrix
            groups = entering(link.source, number, link.rows[edges])
            leaving = run_block(_LinearMaps(snapshot.weights, edges), link, groups)
            for group, home, pool in zip(leaving, homes[number + 1], level.pools, strict=True):
                if home.convolution == number and not home.is_dropped:
                    kept = True if pool == new.pool else _is_alone(level)[edges, None, None]
                    block.of(vector)[:, home.channels] = group * kept
        pooled = _newest_first(number, *(s for s, t in new.skips if s < number < t))
        for blend, new_blend in zip(level.blends, new_level.blends, strict=True):
            for weights in new_blend.weights:  # for channels that are carried but never read
                weights.block.of(vector)[:] = 1 / weights.block.columns
            for weights, home in zip(blend.weights, homes[number + 1], strict=False):
                if not home.is_dropped:
                    merge = new_blend.weights[pooled.index(home.convolution)].block
                    merge.of(vector)[:, home.channels] = weights.block.of(snapshot.weights)

    root, depth = np.zeros(1, dtype=np.int64), len(old.levels)
    output = _LinearMaps(snapshot.weights, root).convolve(entering(depth, depth, root), old.output)
    new.plan.output.block.of(vector)[:] = output
    plan = new.plan.with_dimensions(old.leaf_dimensions)
    return dataclasses.replace(snapshot, architecture=new, plan=plan, weights=vector)


def _newest_first(*convolutions: int) -> list[int]:
    return sorted(set(convolutions), reverse=True)


@final
class _LinearMaps:
    """A block's algebra on matrices, as (rows or 1, channels, inputs), at some of its rows."""

    def __init__(self, vector: Matrices, rows: Indices) -> None:
        self.vector, self.rows = vector, rows

    def convolve(self, groups: Sequence[Matrices], weights: Weights) -> Matrices:
        ends = np.cumsum([group.shape[1] for group in groups])
        parts = np.split(self._matrices(weights), ends[:-1], axis=2)
        return np.asarray(sum(part @ group for part, group in zip(parts, groups, strict=True)))

    def merge(self, summands: Sequence[Matrices], weights: Weights) -> Matrices:
        matrices = self._matrices(weights)
        return np.asarray(sum(matrices[..., [i]] * each for i, each in enumerate(summands)))

    def _matrices(self, weights: Weights) -> Matrices:
        return weights.block.of(self.vector)[weights.index[self.rows]]
