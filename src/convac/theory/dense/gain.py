"""The dense gain: how much wider a network without skips must be to compute the same functions."""

import bisect
import dataclasses
import itertools
import math
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, final

import numpy as np

from convac.aliases import Mask
from convac.structure.architecture import Architecture
from convac.structure.drawn import Drawn
from convac.theory.dense.averaged import AveragedWindow, averaged_windows, widths_with_constant
from convac.theory.dense.equivalence import standard_architecture
from convac.theory.dense.needs import sufficient_widths, window_needs
from convac.theory.dense.printed import Printed, printed_values
from convac.theory.network import Model, network_of, snapshot_of
from convac.theory.ranks.budgets import budget_of
from convac.theory.ranks.candidates import candidate_partitions
from convac.theory.ranks.separation import generic_rank, upper_bound
from convac.theory.scope import require_diagonal, require_products
from convac.theory.snapshot import Snapshot
from convac.theory.text import readable, readable_ratio

_GRIDS = 3
"""How many of the most promising partitions get the grid method."""


@final
@dataclass(frozen=True, repr=False)
class Gain(Drawn):
    """Certified bounds on G = r' / r, where r is the first width and r' the least that suffices.

    The standard network of first width r' has widths ceil(G r_l). `print` gives a full account.

    r' depends on the weights, which are real here. Each value that it takes with positive
    probability is *typical*: the least gives the `strong` gain, and the greatest the `weak` one.
    Weights of probability zero may need more, up to `upper`.
    """

    architecture: Architecture
    width_lower: int
    """With probability 1 over the weights, no narrower standard network has the same function."""
    width_upper: int
    """A standard network this wide has it, whatever the weights."""
    witness: tuple[int, ...] | None
    """Side I of a partition that shows `width_lower`; None if none does, or that is 1."""
    witness_ranks: tuple[int, int] | None
    """Across it: at least the network's rank, and at most that of width `width_lower - 1`."""
    strong_widths: tuple[int, int]
    """Bounds on the least typical r'."""
    weak_widths: tuple[int, int]
    """Bounds on the greatest."""
    counted: tuple[int, int] | None = None
    """If a count of dimensions shows `width_lower`: an l, and the least width at r_l's place."""
    is_model: bool = False
    """Whether a model stood for the architecture. Its own weights may need less than any bound."""

    @property
    def lower(self) -> Fraction:
        return Fraction(self.width_lower, self.architecture.widths[0])

    @property
    def upper(self) -> Fraction:
        return Fraction(self.width_upper, self.architecture.widths[0])

    @property
    def exact(self) -> bool:
        """Whether almost all weights are proved to have the gain `lower`, weak and strong."""
        return self.width_lower == self.weak_widths[1]

    @property
    def strong(self) -> tuple[Fraction, Fraction]:
        """Bounds on G_s: almost all weights need this gain, and some share of them no more."""
        return self._gains(self.strong_widths)

    @property
    def weak(self) -> tuple[Fraction, Fraction]:
        """Bounds on G_w >= G_s: some share of the weights need this gain, and almost none more."""
        return self._gains(self.weak_widths)

    @property
    def typical_widths(self) -> tuple[int, int]:
        """Almost all weights have an r' between these."""
        return self.width_lower, self.weak_widths[1]

    def _gains(self, widths: tuple[int, int]) -> tuple[Fraction, Fraction]:
        first = self.architecture.widths[0]
        return Fraction(widths[0], first), Fraction(widths[1], first)

    @property
    def parameter_ratio(self) -> tuple[Fraction, Fraction] | None:
        """`parameter_ratio` at `typical_widths`; above 1, skips are cheaper. None if free."""
        gains = self._gains(self.typical_widths)
        low, high = (parameter_ratio(self.architecture, gain) for gain in gains)
        return None if low is None or high is None else (low, high)

    @property
    def printed(self) -> dict[str, Printed]:
        """What the paper's formulas give, at G = `lower`. They are not bounds."""
        return printed_values(self.architecture, self.lower)

    def __str__(self) -> str:
        strong, weak = _interval(*self.strong), _interval(*self.weak)
        gains = f"weak and strong: {weak}" if weak == strong else f"strong: {strong}; weak: {weak}"
        constant = ", with the constant as one more feature" * _is_averaged(self.architecture)
        lines = [
            f"Dense gain, {gains}",
            f"First width needed without skips{constant}: {_interval(*self.typical_widths)}",
        ]
        if self.width_upper > self.weak_widths[1]:
            lines[-1] += f" for almost all weights, and at most {self.width_upper} for any"
        if self.counted:
            level, channels = self.counted
            lines.append(f"Counting dimensions: r_{level} must become at least {channels}")
        if self.witness and self.witness_ranks:
            patches = ", ".join(map(str, self.witness[:8])) + ", ..." * (len(self.witness) > 8)
            reached, allowed = map(readable, self.witness_ranks)
            lines.append(
                f"Witness: I = {{{patches}}} has rank at least {reached}; "
                f"width {self.width_lower - 1} allows {allowed}"
            )
        if self.parameter_ratio:
            ratio = _interval(*self.parameter_ratio)
            lines.append(f"Parameters that widening adds, for each that the skips add: {ratio}")
        if self.is_model:
            lines.append("This is what almost all weights need. The model's own may need less.")
        shown = [f"  {name}: {said}" for name, said in self.printed.items() if said.value]
        if shown:
            lines += ["As printed in the paper, for comparison only (several are false):", *shown]
        return "\n".join(lines)

    def __repr__(self) -> str:
        widths = self.typical_widths
        gains = _interval(*self._gains(widths))
        whose = " for almost all weights; the model's own may need less" * self.is_model
        return f"Gain({gains}, first width {_interval(*widths)} without skips{whose})"


def _interval(low: Fraction | int, high: Fraction | int) -> str:
    return " to ".join(dict.fromkeys(readable_ratio(Fraction(end)) for end in (low, high)))


def widened(architecture: Architecture, gain: Fraction | int) -> Architecture:
    """Return the network without skips or blocks whose widths are ceil(gain r_l)."""
    require_products(architecture, "the dense gain", average_skips=True)
    require_diagonal(architecture, "the dense gain")
    return Architecture(
        architecture.geometry,
        architecture.features,
        [math.ceil(gain * width) for width in architecture.widths],
        architecture.outputs,
        architecture.sharing,
    )


def parameter_ratio(architecture: Architecture, gain: Fraction | int) -> Fraction | None:
    """Return the weights that widening by `gain` adds, over those that the connections add.

    >>> parameter_ratio(Architecture.from_decay(2, 1, growth=1), 2)
    Fraction(3, 1)
    """
    plain = widened(architecture, 1).plan.weight_count
    wide = _with_constant(widened(architecture, gain), architecture).plan.weight_count
    added = architecture.plan.weight_count - plain
    return Fraction(wide - plain, added) if added else None


def dense_gain(subject: Architecture | Model, *, effort: float = 1.0, seed: int = 0) -> Gain:
    """Bound how many times wider a network would have to be to do without its skips.

    That factor is the gain. The result has bounds on it, and what proves them; print it for a
    summary. `effort` and `seed` are as for `separation_rank`. If skips are pooled by average, the
    network without them is allowed the constant 1 as a further feature.

    >>> dense_gain(Architecture.from_decay(2, 2, growth=1))
    Gain(2, first width 4 without skips)
    """
    budget = budget_of(effort)
    subject = subject if isinstance(subject, Architecture) else snapshot_of(subject)
    architecture = subject if isinstance(subject, Architecture) else subject.architecture
    require_products(architecture, "the dense gain", average_skips=True)
    require_diagonal(architecture, "the dense gain")
    search = _Search(subject, architecture, effort, seed)
    masks = candidate_partitions(architecture.geometry)
    for mask in masks:
        search.try_partition(mask, 0)
    if budget and _is_averaged(architecture):
        search.substitute()
    if budget and search.is_open:
        best_cases = [search.demanded(mask, upper_bound(subject, mask)) for mask in masks]
        for number in np.argsort(np.negative(best_cases), kind="stable")[:_GRIDS]:
            if best_cases[number] > search.best.width_lower:
                search.try_partition(masks[number], effort)
    search.count_dimensions()
    return dataclasses.replace(search.best, is_model=isinstance(subject, Snapshot))


def _is_averaged(architecture: Architecture) -> bool:
    return not architecture.is_multilinear


def _with_constant(standard: Architecture, dense: Architecture) -> Architecture:
    return standard.replace(features=standard.features + 1) if _is_averaged(dense) else standard


@final
class _Search:
    """Starts from the upper bounds, and raises the lower ones."""

    def __init__(
        self, subject: Architecture | Snapshot, architecture: Architecture, effort: float, seed: int
    ) -> None:
        self.subject, self.architecture = subject, architecture
        self.effort, self.seed = effort, seed
        self.ranks: dict[int, int] = {}
        self.standards: dict[int, Architecture | Snapshot] = {}
        if _is_averaged(architecture):
            holder = widened(architecture, 1).replace(widths=widths_with_constant(architecture))
        else:
            holder = standard_architecture(architecture)
        needs = [[width] * 3 for width in sufficient_widths(network_of(self.like_subject(holder)))]
        self.windows = window_needs(network_of(subject), np.random.default_rng(seed))
        for level, found in itertools.groupby(self.windows, key=lambda window: window.level):
            uppers = zip(needs[level], *(window.need[2:] for window in found), strict=True)
            needs[level] = [min(bound, max(others)) for bound, *others in uppers]
        strong, weak, enough = (
            max(map(self.first_width, range(len(needs)), widths))
            for widths in zip(*needs, strict=True)
        )
        self.best = Gain(architecture, 1, enough, None, None, (1, strong), (1, weak))

    @property
    def is_open(self) -> bool:
        return self.best.width_lower < self.best.strong_widths[1]

    def first_width(self, level: int, channels: int) -> int:
        """Return the least r' that gives a level so many channels."""
        widths = self.architecture.widths
        return (channels - 1) * widths[0] // widths[level] + 1

    def like_subject(self, plain: Architecture) -> Architecture | Snapshot:
        """Give a standard network the subject's features, and the constant if that is needed."""
        plain = _with_constant(plain, self.architecture)
        if isinstance(self.subject, Architecture):
            return plain
        dimensions = self.subject.plan.leaf_dimensions + _is_averaged(self.architecture)
        plan = plain.plan.with_dimensions(dimensions)
        return dataclasses.replace(self.subject, architecture=plain, plan=plan)

    def allowed(self, width: int, mask: Mask) -> int:
        """Bound the rank of the standard network of this first width."""
        if width not in self.standards:
            gain = Fraction(width, self.architecture.widths[0])
            self.standards[width] = self.like_subject(widened(self.architecture, gain))
        return upper_bound(self.standards[width], mask)

    def demanded(self, mask: Mask, rank: int) -> int:
        """Return the least width, from the best so far, that the cut does not rule out."""
        lower, widths = self.best.width_lower, range(self.best.strong_widths[1])
        if self.allowed(lower, mask) >= rank:
            return lower
        return bisect.bisect_left(widths, rank, lower + 1, key=lambda w: self.allowed(w, mask))

    def try_partition(self, mask: Mask, effort: float) -> None:
        if not self.is_open:
            return
        rank = generic_rank(self.subject, mask, effort=effort, seed=self.seed).lower
        width = self.demanded(mask, rank)
        if width > self.best.width_lower:
            witness = tuple(np.flatnonzero(mask).tolist())
            ranks = rank, self.allowed(width - 1, mask)
            self.raise_to(width, width, witness=witness, witness_ranks=ranks, counted=None)

    def used(self, region: int) -> int:
        """Bound from below how many of a region's functions the output uses."""
        if region not in self.ranks:
            patches = self.architecture.geometry.regions.patches(region)
            rank = generic_rank(self.subject, patches, effort=self.effort, seed=self.seed)
            self.ranks[region] = rank.lower
        return self.ranks[region]

    def substitute(self) -> None:
        """Count the products that averaged skips need, in the most promising windows."""

        def best_case(window: AveragedWindow) -> int:
            spans = (upper_bound(self.subject, regions.patches(c)) for c in window.children)
            return self.first_width(window.level, window.need(spans))

        regions = self.architecture.geometry.regions
        best_cases = {
            window: best_case(window) for window in averaged_windows(self.architecture)[:-1]
        }
        for window in sorted(best_cases, key=lambda each: -best_cases[each])[:_GRIDS]:
            if (
                best_cases[window] > self.best.width_lower
                and self.used(window.region) >= window.functions
            ):
                need = window.need(map(self.used, window.children))
                if (least := self.first_width(window.level, need)) > self.best.width_lower:
                    counted = window.level, need
                    self.raise_to(least, least, witness=None, witness_ranks=None, counted=counted)

    def count_dimensions(self) -> None:
        for level, region, functions, need in self.windows:
            least, often = (self.first_width(level, channels) for channels in need[:2])
            if least <= self.best.width_lower and often <= self.best.weak_widths[0]:
                continue
            if level + 1 < self.architecture.geometry.depth and self.used(region) < functions:
                continue
            if least > self.best.width_lower:
                counted = level, need.least
                self.raise_to(least, often, witness=None, witness_ranks=None, counted=counted)
            self.raise_to(self.best.width_lower, often)

    def raise_to(self, least: int, often: int, **evidence: Any) -> None:
        best = self.best
        self.best = dataclasses.replace(
            best,
            width_lower=least,
            strong_widths=(least, best.strong_widths[1]),
            weak_widths=(max(least, often, best.weak_widths[0]), best.weak_widths[1]),
            **evidence,
        )
