"""A mixture of thousands of trees over a table's levels, tied by a continuous latent.

The tree's nodes are columns, or groups of them. Component k gives their levels the probability

    prod_i exp(table_i[level of i's parent, level of i] + loading_i[level of i] . point_k) / Z_k,

and all weigh the same. The points carry what ties all columns together, such as a topic, and the
tree what is left between pairs. This follows the continuous mixtures of Correia et al., with one
tree for all points and tilts of low rank, so that a complete row costs one matrix product.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, final

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from convac.aliases import Floats
from convac.engine.cpu.tasks import run_tasks
from convac.model.column_groups import ColumnGroups, Evidence
from convac.model.sampler import choose
from convac.structure.regions import Indices

MOST_ENTRY, LONGEST_LOADING, LONGEST_POINT = 16.0, 8.0, 10.0
"""Bounds on the logarithms, which keep the kernels' factors within float32."""
_LANES = 256
"""The points that a kernel takes at once: their beliefs then stay in cache."""
_CHUNK_ELEMENTS = 2**21


def kernel(name: str) -> Any:
    """Numba is imported only now: complete rows are scored without it."""
    from convac.engine import tree_passes

    return tree_passes.kernel(name)


@final
@dataclass(frozen=True, eq=False)
class NodeTree:
    """A tree over N nodes, and where their levels lie in flat arrays.

    A *slot* is a level of a node. The top of the tree is a node N of one level.
    """

    levels: Tensor
    usual: Tensor
    """Each node's commonest level. It has no loading, as only differences matter."""
    parents: Tensor

    @cached_property
    def order(self) -> Indices:
        """The nodes, each after its parent. Those on a cycle are left out."""
        children: list[list[int]] = [[] for _ in range(len(self.parents) + 1)]
        for node, parent in enumerate(self.parents.tolist()):
            children[parent].append(node)
        order = children[-1]
        for node in order:
            order.extend(children[node])
        return np.array(order, np.int64)

    @cached_property
    def starts(self) -> Tensor:
        """(N + 2,) each node's first slot."""
        return functional.pad(self._sizes.cumsum(0), (1, 0))

    @cached_property
    def entries(self) -> Tensor:
        """(N + 1,) where each node's (parent's levels, own levels) table starts."""
        return functional.pad((self._sizes[self.parents] * self.levels).cumsum(0), (1, 0))

    @cached_property
    def slots(self) -> tuple[Tensor, Tensor]:
        """Each slot's node and level."""
        nodes = torch.repeat_interleave(self.levels)
        return nodes, torch.arange(len(nodes)) - self.starts[nodes]

    @cached_property
    def pairs(self) -> tuple[Tensor, Tensor]:
        """The two slots of each of the tables' entries: the parent's, and the node's own."""
        nodes = torch.repeat_interleave(self.entries.diff())
        places, levels = torch.arange(len(nodes)) - self.entries[nodes], self.levels[nodes]
        above = self.starts[self.parents[nodes]] + places // levels
        return above, self.starts[nodes] + places % levels

    @cached_property
    def loaded(self) -> Tensor:
        """The slots that have a loading."""
        nodes, levels = self.slots
        return (levels != self.usual[nodes]).nonzero()[:, 0]

    @cached_property
    def sources(self) -> Tensor:
        """Each slot's row among the loadings; a usual level's is the one after the last."""
        sources = torch.full_like(self.slots[0], len(self.loaded))
        return sources.index_copy(0, self.loaded, torch.arange(len(self.loaded)))

    @cached_property
    def arrays(self) -> tuple[Indices, ...]:
        """The tree as the kernels take it."""
        tensors = self.parents, self.starts, self.entries, self.sources
        return self.order, *(each.contiguous().numpy() for each in tensors)

    def marks(self, codes: Tensor) -> Tensor:
        """Return which of the loaded slots each row holds, from the (rows, N + 1) nodes' levels."""
        nodes, levels = self._loaded_slots
        return codes.gather(1, nodes.expand(len(codes), -1)) == levels.to(codes.dtype)

    def entries_of(self, codes: Tensor) -> Tensor:
        """Return the (rows, N) entries that the rows hold, or -1 if either end is a gap."""
        own, above = codes[:, :-1], codes.gather(1, self.parents.expand(len(codes), -1))
        entries = self.entries[:-1] + above * self.levels + own
        return entries.where((own >= 0) & (above >= 0), -1)

    @cached_property
    def _sizes(self) -> Tensor:
        return functional.pad(self.levels, (0, 1), value=1)

    @cached_property
    def _loaded_slots(self) -> tuple[Tensor, Tensor]:
        return self.slots[0][self.loaded], self.slots[1][self.loaded]


@final
@dataclass(frozen=True, eq=False)
class LatentTrees:
    """Methods take (rows, columns) levels with NaN for a gap, and work in float64 on the CPU."""

    groups: ColumnGroups
    tree: NodeTree
    tables: Tensor
    """The logarithms of all entries."""
    loadings: Tensor
    """(loaded slots, rank)"""
    points: Tensor
    """(K, rank)"""
    log_normalisers: Tensor
    """(K,) log Z."""

    @classmethod
    def of(
        cls, groups: ColumnGroups, tree: NodeTree, tables: Tensor, loadings: Tensor, points: Tensor
    ) -> "LatentTrees":
        raw = cls(groups, tree, tables, loadings, points, torch.zeros(0))
        blank = groups.evidence(torch.full((1, len(groups.levels)), math.nan))
        return replace(raw, log_normalisers=raw._log_joint(blank, torch.zeros(1).double())[0])

    @property
    def chunk(self) -> int:
        """How many rows a query may work on at once, in bounded memory."""
        cells = len(self.groups.levels) * int(self.groups.levels.max())
        return 1 + _CHUNK_ELEMENTS // (len(self.points) + len(self.groups.pairs.slots) + cells)

    @cached_property
    def log_offsets(self) -> Tensor:
        """(K,) each component's weight over its normaliser."""
        return -self.log_normalisers - math.log(len(self.points))

    def log_joint(self, evidence: Evidence) -> Tensor:
        """Return log p(row, component), as (rows, K)."""
        return self._log_joint(evidence, self.log_offsets)

    def log_probability(self, x: Tensor) -> Tensor:
        parts = map(self.groups.evidence, x.split(self.chunk))
        return torch.cat([self.log_joint(part).logsumexp(1) for part in parts])

    def log_expectation(self, weights: Tensor) -> float:
        """Return the log of the expected product of (columns, V) weights, one for each level."""
        return float(self.log_joint(self.groups.weighted(weights)).logsumexp(1))

    def conditionals(self, x: Tensor, of_present: bool) -> tuple[Tensor, Tensor]:
        """Return each cell's (rows, columns, V) chances given the rest of its row, and log p(rest).

        Without `of_present`, only those of the gaps mean anything.
        """
        found = (self._conditionals(part, of_present) for part in x.split(self.chunk))
        chances, rest = zip(*found, strict=True)
        return torch.cat(chances), torch.cat(rest)

    def completed(self, x: Tensor, generator: torch.Generator | None, copies: int = 1) -> Tensor:
        """Return the rows with their gaps drawn, each so many times running.

        Without a generator, take the likeliest component, and each node's likeliest level in turn.
        """
        parts = x.split(1 + self.chunk // copies)
        return torch.cat([self._completed(part, generator, copies) for part in parts])

    def _conditionals(self, x: Tensor, of_present: bool) -> tuple[Tensor, Tensor]:
        evidence = self.groups.evidence(x)
        logs, run = self.log_joint(evidence), self._kernel("odds", evidence)
        shares = logs.softmax(1)

        def part(tilts: Floats, own: slice) -> Floats:
            return run(tilts, shares[:, own].contiguous().numpy(), of_present)

        by_slot, factors = torch.as_tensor(sum(self._by_lanes(part))), evidence.given.exp()
        is_gap = functional.pad(evidence.codes[:, self.tree.slots[0]] < 0, (0, 1))
        by_slot = (by_slot / factors).where(is_gap, by_slot if of_present else factors)
        odds = self.groups.odds(x, evidence, by_slot)
        mass = odds.sum(2).clamp(min=torch.finfo(logs.dtype).tiny)
        return odds / mass[..., None], logs.logsumexp(1, keepdim=True) + mass.log()

    def _completed(self, x: Tensor, generator: torch.Generator | None, copies: int) -> Tensor:
        evidence, is_given = self.groups.evidence(x), ~x.isnan().all(1)
        components = torch.zeros(len(x), copies, dtype=torch.int64)
        if generator is None:
            components += self.log_joint(evidence).argmax(1, keepdim=True)
        else:
            components.random_(len(self.points), generator=generator)
            shares = self.log_joint(evidence.take(is_given)).softmax(1)
            components[is_given] = choose(shares[:, None].expand(-1, copies, -1), generator)
        rows = torch.arange(len(x)).repeat_interleave(copies)
        x, evidence = x[rows], evidence.take(rows)
        clocks = torch.ones_like(evidence.logs)
        if generator:
            clocks.exponential_(generator=generator)
        tilts = (self.points[components.ravel()].double() @ self._loadings.T).exp_()[..., None]
        self._kernel("draw", evidence)(tilts.numpy(), clocks.numpy())
        return self.groups.completed(x, evidence.codes, generator)

    def _log_joint(self, evidence: Evidence, offsets: Tensor) -> Tensor:
        """Add the factors that touch no gap, and the kernel's sums over the gaps of the others."""
        codes = evidence.codes
        shared = functional.pad(self.tables.double(), (0, 1))[self.tree.entries_of(codes)].sum(1)
        summed = self.tree.marks(codes).double() @ self._loadings[:-1]
        logs = torch.addmm(offsets, summed, self.points.double().T)
        if (has_gaps := (codes < 0).any(1)).any():
            run = self._kernel("sums", evidence.take(has_gaps))
            logs[has_gaps] += torch.from_numpy(
                np.hstack(self._by_lanes(lambda tilts, _: run(tilts)))
            )
        return logs.add_((shared + evidence.constant)[:, None])

    def _kernel(self, name: str, evidence: Evidence) -> Callable[..., Floats]:
        rows = evidence.codes.numpy(), evidence.given.numpy()
        return partial(kernel(name), self.tree.arrays, self._factors, *rows)

    def _by_lanes(self, run: Callable[[Floats, slice], Floats]) -> list[Floats]:
        """Return what `run` makes of the tilts of each run of points."""

        def task(own: slice) -> Floats:
            return run((self._loadings @ self.points[own].double().T).exp_().numpy(), own)

        firsts = range(0, len(self.points), _LANES)
        return run_tasks([partial(task, slice(at, at + _LANES)) for at in firsts])

    @cached_property
    def _factors(self) -> Floats:
        return self.tables.double().exp().numpy()

    @cached_property
    def _loadings(self) -> Tensor:
        """The loadings, with a last row of zeros for the usual levels."""
        return functional.pad(self.loadings.double(), (0, 0, 0, 1))
