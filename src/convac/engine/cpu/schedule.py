"""Decide how wide the tiles are, and how each wave is shared among the threads."""

import functools
from typing import NamedTuple

import numpy as np

from convac.engine.cpu.host import LANES
from convac.engine.cpu.program import Program, Wave
from convac.structure.regions import Indices

_TILE_OVERHEAD = 8
"""What stepping through the operations adds to a tile, counted in samples."""
_WEIGHT_OVERHEAD = 12
"""What preparing a segment's weights adds to each share that runs it, counted in samples."""
_LAUNCH_COST = 400_000
_COPY_COST = 48
"""Waking the threads, and clearing and summing one number of a gradient, in multiply-adds."""
_BACKWARD_COST = 3
"""In forward passes: it computes the values again, and then two gradients of each product."""


class Pass(NamedTuple):
    cost: float
    launches: list[Indices]
    """Each is (shares, 4): the first and last segment, and the first and last tile."""
    split_waves: list[Wave]
    """Those whose tiles go to several shares."""


class Schedule(NamedTuple):
    width: int
    tiles: int
    forward: list[Indices]
    backward: list[Indices]
    copied_from: int
    """Several shares may add to the gradient of the weights from here on, so each has a copy."""
    copies_leaves: bool
    """Whether that goes for the leaves' parameters too, even if they are not shared."""


def make_schedule(program: Program, batch: int, threads: int, weights: int | None) -> Schedule:
    """Return the quickest schedule. `weights` counts the gradients, if there is a backward pass."""
    options = []
    for width in (1, 2, 4, 8, 16, 32, 64):
        if width * LANES <= program.most_samples:
            tiles = -(-batch // (width * LANES))
            shape = program.waves, tiles, width * LANES + _TILE_OVERHEAD, threads
            forward = _share_out(*shape, backward=False, by_tiles=True)
            if weights is None:
                schedule = Schedule(width, tiles, forward.launches, [], 0, False)
                options.append((forward.cost, schedule))
                continue
            for by_tiles in False, True:
                cost, launches, split = _share_out(*shape, backward=True, by_tiles=by_tiles)
                first = min((wave.first_weight for wave in split), default=weights)
                copies = first if program.writes_once else 0, any(wave.has_leaves for wave in split)
                cost = forward.cost + _BACKWARD_COST * cost + _COPY_COST * (weights - copies[0])
                options.append(
                    (cost, Schedule(width, tiles, forward.launches, launches[::-1], *copies))
                )
    return min(options, key=lambda option: option[0])[1]


def _share_out(
    waves: list[Wave], tiles: int, samples: int, threads: int, backward: bool, by_tiles: bool
) -> Pass:
    """Split each wave by segments or by tiles, whichever ends first."""
    # Without `by_tiles`, the first share takes all tiles of a wave that cannot be split otherwise.
    tile_bounds = (
        even_bounds(tiles, threads) if by_tiles else np.minimum(np.arange(threads + 1), 1) * tiles
    )
    most_tiles = int(np.diff(tile_bounds).max())
    launches: list[Indices] = []
    split_waves: list[Wave] = []
    total, runs_on = 0.0, False
    for wave in waves:
        first, costs, entangled, *_ = wave
        cost, last = (
            float(costs[-1]) * (most_tiles * samples + _WEIGHT_OVERHEAD),
            first + len(costs) - 1,
        )
        if last - first > 1 and not (backward and entangled):
            bounds = balanced_bounds(costs, threads)
            apart = float(np.diff(costs[bounds]).max()) * (tiles * samples + _WEIGHT_OVERHEAD)
            if apart + _LAUNCH_COST * runs_on <= cost:
                launches.append(ranges(first + bounds, tiles))
                total, runs_on = total + apart + _LAUNCH_COST, False
                continue
        if not runs_on:  # each thread keeps to its own tiles, so such waves need no pause between
            launches.append(np.full((threads, 4), first))
            launches[-1][:, 2], launches[-1][:, 3] = tile_bounds[:-1], tile_bounds[1:]
            cost += _LAUNCH_COST
        launches[-1][:, 1] = last
        total, runs_on = total + cost, True
        if most_tiles < tiles:
            split_waves.append(wave)
    return Pass(total, launches, split_waves)


def even_bounds(count: int, shares: int) -> Indices:
    return np.arange(shares + 1) * count // shares


@functools.lru_cache(maxsize=256)
def even_shares(count: int, shares: int) -> Indices:
    """Return the `ranges` in which shares take equally many items. Callers must not change them."""
    return ranges(even_bounds(count, shares))


def balanced_bounds(costs: Indices, shares: int) -> Indices:
    """Cut items into runs of about equal cost, given the cost before each and in all."""
    return np.searchsorted((costs[:-1] + costs[1:]) / 2, even_bounds(int(costs[-1]), shares))


def ranges(bounds: Indices, tiles: int = 0) -> Indices:
    """Return the (shares, 4) table in which each share takes a run of items, over all tiles."""
    table = np.zeros((len(bounds) - 1, 4), dtype=np.int64)
    table[:, 0], table[:, 1], table[:, 3] = bounds[:-1], bounds[1:], tiles
    return table
