"""Choose a geometry, widths and growth for a budget, by certified separation rank."""

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, final

from convac.aliases import Mask
from convac.progress import progress
from convac.structure.architecture import Architecture
from convac.structure.checks import grid_shape, integer, one_of
from convac.structure.drawn import Drawn
from convac.structure.geometry import Geometry, Shape
from convac.structure.partition import Parts, labelled_partitions
from convac.theory.dense.widths import filled, improved, narrowest, starting_widths, trimmed
from convac.theory.ranks.rank import Rank
from convac.theory.ranks.separation import lower_bound, separation_rank
from convac.theory.text import aligned, readable

DEFAULT_GEOMETRIES = {
    "diagonal": ("square", "mirror", "dilated", "shallow", "square+mirror"),
    "full": ("binary", "chain", "square", "mirror"),
}
DEFAULT_PARTITIONS = ("checkerboard", "left-right", "centre")
_GROWTHS = (0, 1, 2)
"""Those that are tried, for each geometry that takes skips."""
_QUERIES = 700
"""The effort of one search for widths. A move costs a query per partition, and two for its size."""


@final
@dataclass(frozen=True, repr=False)
class Candidate:
    """An architecture within the budget, and its rank across each partition."""

    architecture: Architecture
    ranks: dict[str, Rank]

    @property
    def parameters(self) -> int:
        """Its weights, those that blend geometries included."""
        return self.architecture.plan.weight_count

    def __repr__(self) -> str:
        return f"Candidate({self.architecture!r}, {self.parameters:,} parameters)"


@final
@dataclass(frozen=True, repr=False)
class Advice(Drawn):
    """Candidates, best first, and the answer in a sentence. `print` shows both."""

    candidates: tuple[Candidate, ...]
    sentence: str

    @property
    def best(self) -> Architecture:
        return self.candidates[0].architecture

    def table(self, count: int = 8) -> str:
        """Lay out the first candidates as text."""
        rows = [["geometry", "widths", "growth", "parameters", *self.candidates[0].ranks]]
        for each in self.candidates[:count]:
            network = each.architecture
            described = [network.geometry.name, _widths(network), str(network.growth)]
            rows.append([*described, f"{each.parameters:,}", *map(str, each.ranks.values())])
        return aligned(rows)

    def to_dict(self) -> dict[str, Any]:
        """Describe the advice in JSON's types."""
        candidates = [
            {
                "architecture": each.architecture.to_dict(),
                "parameters": each.parameters,
                "ranks": {
                    name: {key: value for key, value in rank.to_dict().items() if key != "cut"}
                    for name, rank in each.ranks.items()
                },
            }
            for each in self.candidates
        ]
        return {"advice": self.sentence, "candidates": candidates}

    def __str__(self) -> str:
        return f"{self.table()}\n\n{self.sentence}"

    def __repr__(self) -> str:
        return f"Advice({self.best!r}, best of {len(self.candidates)})"


def advise(
    shape: Shape,
    budget: int,
    partitions: Parts = DEFAULT_PARTITIONS,
    *,
    features: int = 2,
    outputs: int = 1,
    sharing: str = "none",
    cores: str = "diagonal",
    geometries: str | Geometry | Iterable[str | Geometry] | None = None,
) -> Advice:
    """Find the architecture with the highest separation ranks for a budget of weights.

    It tries several geometries, with and without skips, and searches for their widths. The result
    has the `.best` architecture, all `.candidates`, and a `.sentence` of advice.

    On each partition, a candidate scores the logarithm of its proved rank, as a share of the best
    candidate's. The one whose worst score is highest wins. Ties go to the higher mean score, then
    to fewer parameters. The search is local, so better widths may exist.

    Args:
        shape: The grid of patches.
        budget: The most weights that the network may have, apart from its representation's.
        partitions: The partitions whose two sides must interact: one, a list, or a dict by name.
        features: M, as in `Architecture`; likewise `outputs`, `sharing` and `cores`.
        geometries: The names or geometries to try. By default, the presets that suit the cores.

    >>> advise((4, 4), 1000, "left-right").best.geometry.name
    'mirror'
    """
    budget = integer("budget", budget)
    masks = labelled_partitions(shape, partitions)
    if not masks:
        raise ValueError("give at least one partition, such as 'left-right'")
    one_of("cores", cores, list(DEFAULT_GEOMETRIES))
    geometries = DEFAULT_GEOMETRIES[cores] if geometries is None else geometries
    kinds = [
        narrowest(Architecture(geometry, features, 1, outputs, sharing, growth, cores=cores))
        for geometry in _geometries(shape, geometries)
        for growth in _GROWTHS[: geometry.depth + 1]
        if not growth or (geometry.is_layered and cores == "diagonal")
    ]
    least = min(kind.plan.weight_count for kind in kinds)
    if budget < least:
        raise ValueError(f"a budget of {budget:,} is too small: the least network has {least:,}")
    kinds = [kind for kind in kinds if kind.plan.weight_count <= budget]
    moves = _QUERIES // (len(masks) + 2)
    with progress("Searching widths", 6 * len(kinds) + 2 * moves) as show:
        scorer = _Scorer(masks.values(), show)
        found = _search(kinds, budget, scorer, moves)
    found.sort(key=lambda each: (scorer.score(each), -each.plan.weight_count), reverse=True)

    candidates = [
        Candidate(each, {name: separation_rank(each, masks[name], effort=0) for name in masks})
        for each in found
    ]
    best = candidates[0]
    rivals = [
        each for each in candidates if bool(each.architecture.growth) != bool(found[0].growth)
    ]
    best_cases = (scorer.shares([rank.upper for rank in rival.ranks.values()]) for rival in rivals)
    is_open = any(best_case > scorer.score(found[0]) for best_case in best_cases)
    return Advice(tuple(candidates), _sentence(best, rivals[0] if rivals else None, is_open))


@final
class _Scorer:
    """Scores architectures against the highest rank that some others reach on each partition."""

    def __init__(self, masks: Iterable[Mask], show: Callable[[float], None]) -> None:
        self.masks, self.show = list(masks), show
        self.peaks = [1] * len(self.masks)
        self.ranks = functools.cache(self._ranks)

    def _ranks(self, network: Architecture) -> list[int]:
        """Return only the lower bounds, which take a quarter of the time of both bounds."""
        self.show(self.ranks.cache_info().currsize)
        return [lower_bound(network, mask) for mask in self.masks]

    def calibrate(self, networks: Sequence[Architecture]) -> None:
        self.peaks = [max(ranks) for ranks in zip(*map(self.ranks, networks), strict=True)]

    def shares(self, ranks: list[int]) -> tuple[float, float]:
        """Return the least share and their sum. Ranks are doubled, because 1 is no base."""
        shares = [math.log(2 * r, 2 * peak) for r, peak in zip(ranks, self.peaks, strict=True)]
        return min(shares), sum(shares)

    def score(self, network: Architecture) -> tuple[float, float]:
        return self.shares(self.ranks(network))


def _search(
    kinds: list[Architecture], budget: int, scorer: _Scorer, moves: int
) -> list[Architecture]:
    """Return good widths for each kind of network, with equal effort for dense and standard."""
    tried = [starting_widths(kind, budget) for kind in kinds]
    scorer.calibrate([each for networks in tried for each in networks])
    found = [max(networks, key=scorer.score) for networks in tried]

    def leaders() -> list[Architecture]:
        sides = ([each for each in found if bool(each.growth) == dense] for dense in (False, True))
        return [max(side, key=scorer.score) for side in sides if side]

    for leader in leaders():
        widths = improved(leader, budget, scorer.score, moves).widths
        for number, kind in enumerate(kinds):
            if len(kind.widths) == len(widths):
                found[number] = max(found[number], filled(kind, widths, budget), key=scorer.score)
    scorer.calibrate(found)
    leading = list(map(scorer.score, leaders()))
    return [
        trimmed(each, scorer.score) if scorer.score(each) in leading else each for each in found
    ]


def _geometries(shape: Shape, given: str | Geometry | Iterable[str | Geometry]) -> list[Geometry]:
    listed = [given] if isinstance(given, str | Geometry) else given
    geometries = [g if isinstance(g, Geometry) else Geometry.named(g, shape) for g in listed]
    if not geometries:
        raise ValueError("give at least one geometry, such as 'square'")
    for geometry in geometries:
        if geometry.shape != grid_shape(shape):
            raise ValueError(f"{geometry!r} does not have the shape {shape!r}")
    return list(dict.fromkeys(geometries))


def _widths(architecture: Architecture) -> str:
    widths = architecture.widths
    return ",".join(map(str, widths[:1] if len(set(widths)) == 1 else widths))


def _sentence(best: Candidate, rival: Candidate | None, is_open: bool) -> str:
    network = best.architecture
    choice = f"{network.geometry.name} pooling with widths {_widths(network)}"
    if network.cores == "full":
        return f"With full cores, which take no skips, {choice} is the best that fits."
    if network.growth:
        opening, others = f"Connect densely: {choice} and growth {network.growth}", "without"
    else:
        opening, others = f"Widen: {choice} and no skips", "with"
    if rival is None:
        return f"{opening} is the best that fits, and no candidate with skips does."
    name = max(
        best.ranks, key=lambda n: math.log(best.ranks[n].lower) - math.log(rival.ranks[n].lower)
    )
    ours, theirs = best.ranks[name].lower, rival.ranks[name].lower
    if ours > theirs:
        reason = (
            f"is certain of rank {readable(ours)} across {name}, against {readable(theirs)} for "
            f"the best candidate {others} skips"
        )
    else:
        reason = (
            f"reaches the same ranks as the best candidate {others} skips, with "
            f"{best.parameters:,} parameters against {rival.parameters:,}"
        )
    caveat = f", though the bounds leave room for one {others} skips to do better" * is_open
    return f"{opening} {reason}{caveat}."
