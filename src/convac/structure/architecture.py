"""An architecture: a geometry with its widths, sharing and connections."""

import dataclasses
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from numbers import Real
from typing import Any, final

import numpy as np

from convac.structure.checks import (
    MAX_BLOCK_SIZE,
    MAX_KERNEL,
    MAX_PATCHES,
    MAX_SKIPS,
    MAX_TAPS,
    MAX_WEIGHTS,
    MAX_WIDTH,
    integer,
    is_several,
    one_of,
)
from convac.structure.drawn import Drawn
from convac.structure.geometry import Geometry
from convac.structure.plan import Plan
from convac.structure.planner import Options, make_plan

_CHOICES = {
    "sharing": ("none", "full", "window"),
    "skip_pool": ("product", "average", "max"),
    "skip_merge": ("concat", "add"),
    "activation": ("linear", "relu"),
    "pool": ("product", "max", "average"),
    "cores": ("diagonal", "full"),
}
_OMITTED = {"cores": "diagonal", "kernel": 1}
"""`to_dict` leaves these values out. Older model files and state dicts lack the keys."""
_LOG_ROUNDING = 1e-9
"""So that a core exactly at a limit passes, though its size is a sum of logarithms."""


@final
@dataclass(frozen=True, init=False, repr=False)
class Architecture(Options, Drawn):
    """The shape of a network: its geometry, sizes and connections, but not its weights.

    A network describes each patch of its input by a few features. It then repeats two steps: a
    convolution mixes each region's channels, and pooling combines a window of regions into one. The
    patches are level 0, and each pooling goes up a level. `ConvAC` adds the weights.

    Args:
        geometry: Which patches are pooled together.
        features: M, how many numbers describe each patch.
        widths: The channels that go up from each level: one number for all, or a list. `widths[l]`,
            or r_l, goes from level l to level l + 1.
        outputs: The number of scores, such as one for each class.
        sharing: "none" gives each region its own matrix. "full" has one for each level, so the
            network cannot tell the order within a window. "window" has one for each place in the
            window. On a chain, either gives all levels the same weights, as in a hidden Markov
            model.
        growth: k. Each convolution reads not only the layer before it, but the k before that too.
        skips: Single connections, as (source, target) pairs: layer `target` also reads the result
            of layer `source`. The features are layer -1, the convolutions count from 0,
            `block_size` to a level, and the output layer comes last.
        block_size: How many convolutions come before each pooling.
        skip_pool: How skipped channels are pooled: "product", "average" or "max".
        skip_merge: Whether skipped channels are appended ("concat") or weighted and added ("add").
        activation: "linear", as in a ConvAC, or "relu".
        pool: "product", as in a ConvAC, or "max" or "average".
        cores: "diagonal" multiplies a window's regions channel by channel. "full" has a weight for
            every combination of their channels, as a tree tensor network does. Then `widths[l]` is
            the bond above a region of level l; above a patch it is at most M.
        kernel: The side of a convolution: 3 reads the 3, 3 x 3 or 3 x 3 x 3 regions around its own,
            fewer at an edge. Above 1 the windows overlap, so the network has no coefficient tensor
            and refuses missing values.

    >>> Architecture(Geometry.sequence(4), features=2, widths=1, growth=1).parameter_count
    16
    >>> Architecture(Geometry.chain(4), features=2, widths=3, cores="full").parameter_count
    36
    """

    def __init__(
        self,
        geometry: Geometry,
        features: int = 2,
        widths: int | Iterable[int] = 16,
        outputs: int = 1,
        sharing: str = "none",
        growth: int = 0,
        skips: Iterable[Iterable[int]] = (),
        block_size: int = 1,
        skip_pool: str = "product",
        skip_merge: str = "concat",
        activation: str = "linear",
        pool: str = "product",
        cores: str = "diagonal",
        kernel: int = 1,
    ) -> None:
        if not isinstance(geometry, Geometry):
            raise TypeError(f"expected a Geometry, such as Geometry.square((28, 28)): {geometry!r}")
        block_size = integer("block_size", block_size, most=MAX_BLOCK_SIZE)
        vars(self).update(
            geometry=geometry,
            features=integer("features", features, most=MAX_WIDTH),
            widths=_widths_by_level(widths, geometry.depth),
            outputs=integer("outputs", outputs, most=MAX_WIDTH),
            sharing=sharing,
            growth=integer("growth", growth, least=0),
            skips=_checked_skips(skips, geometry.depth * block_size),
            block_size=block_size,
            skip_pool=skip_pool,
            skip_merge=skip_merge,
            activation=activation,
            pool=pool,
            cores=cores,
            kernel=integer("kernel", kernel, most=MAX_KERNEL),
        )
        for name, choices in _CHOICES.items():
            one_of(name, getattr(self, name), choices)
        if cores == "full":
            self._check_cores()
        if self.kernel > 1:
            self._check_kernel()
        self._check_sharing()
        self._check_connections()

    @classmethod
    def from_decay(
        cls, levels: int, width: int, decay: float | Fraction = 1, growth: int = 0, **options: Any
    ) -> "Architecture":
        """Build a sequence network whose width changes by a factor at each level.

        It pools 2^levels patches in pairs, and `widths[l]` is `width * decay**l`. The paper on
        dense connectivity calls it the (L, r, lambda, k) network. `options` go to `Architecture`.

        >>> Architecture.from_decay(3, 8, 0.5, 1, features=4)
        Architecture(Geometry(sequence, 8, 3 levels), features=4, widths=(8, 4, 2), growth=1)
        """
        levels = integer("levels", levels, most=MAX_PATCHES.bit_length() - 1)
        if not isinstance(decay, Real) or not 0 < decay <= MAX_WIDTH:
            raise ValueError(f"decay must be a positive number, such as 0.5 or 2, not {decay!r}")
        widths = [integer("width", width) * float(decay) ** level for level in range(levels)]
        for level, exact in enumerate(widths):
            if not math.isclose(exact, round(exact), rel_tol=1e-12):
                raise ValueError(
                    f"width {width} with decay {decay} gives {exact:.12g} channels at level "
                    f"{level}. Choose them so that every width is an integer, or list the widths"
                )
        return cls(
            Geometry.sequence(2**levels), widths=map(round, widths), growth=growth, **options
        )

    def _check_cores(self) -> None:
        usual = {
            "growth": 0,
            "skips": (),
            "block_size": 1,
            "kernel": 1,
            "activation": "linear",
            "pool": "product",
        }
        for name, value in usual.items():
            if getattr(self, name) != value:
                raise ValueError(f"full cores need {name}={value!r}, not {getattr(self, name)!r}")
        if not self.geometry.is_tree:
            raise ValueError(f"full cores need a tree, and {self.geometry!r} is a blend")
        graph, bits = self.geometry.regions, np.log2([*self.bonds, self.outputs])
        columns = np.bincount(graph.parent, bits[graph.level[graph.child]])
        excess = np.maximum(
            columns - math.log2(MAX_WIDTH), columns + bits[graph.level] - math.log2(MAX_WEIGHTS)
        )
        if excess[region := int(excess.argmax())] > _LOG_ROUNDING:
            raise ValueError(
                f"the full core over a window of {len(graph.children(region)):,} regions would "
                f"have about 2^{columns[region] + bits[graph.level[region]]:.0f} entries, past the "
                f"limits of {MAX_WEIGHTS:,} in all and {MAX_WIDTH:,} for each channel. Use smaller "
                "widths, or smaller windows: Geometry.binary and Geometry.chain pool pairs"
            )

    def _check_kernel(self) -> None:
        if self.geometry.rule is None:
            raise ValueError(
                f"kernel={self.kernel} reads neighbours on each level's grid, and "
                f"{self.geometry!r} has no grids: use a square, mirror, dilated, sequence, binary "
                "or shallow geometry, or kernel=1"
            )
        taps = math.prod(side * min(self.kernel, 2 * side - 1) for side in self.geometry.shape)
        integer("the kernel's size times the number of patches", taps, most=MAX_TAPS)

    def _check_sharing(self) -> None:
        if self.sharing == "none" or self.geometry.is_layered:
            return
        if not self.geometry.is_chain:
            raise ValueError(
                "weight sharing needs a chain, or a layered geometry (every child one level below "
                f"its parent), and {self.geometry!r} is neither"
            )
        if len(set(self.widths)) > 1 or self.block_size > 1:
            raise ValueError("a chain that shares its weights needs one width, and block_size=1")

    def _check_connections(self) -> None:
        if (self.growth or self.skips) and not self.geometry.is_layered:
            raise ValueError(
                "skips and growth need a layered geometry (every child one level below its "
                f"parent), and {self.geometry!r} is not"
            )
        for source, target in self.connections:
            skipped, last = self.channels(source), self.channels(target - 1)
            if self.skip_merge == "add" and skipped != last:
                origin = "the features" if source < 0 else f"convolution {source}"
                raise ValueError(
                    f"skip ({source}, {target}) cannot be added: it brings {skipped} channels from "
                    f"{origin} to {last}. Make the widths equal, or use skip_merge='concat'"
                )

    @property
    def convolutions(self) -> int:
        """How many convolutions follow one another; also the output layer's number in a skip."""
        return self.geometry.depth * self.block_size

    @cached_property
    def connections(self) -> tuple[tuple[int, int], ...]:
        """All skips as (source, target) pairs, including those that `growth` stands for."""
        reach = min(self.growth, self.convolutions)
        grown = reach * self.convolutions - reach * (reach - 1) // 2
        integer("the number of skips", grown + len(self.skips), least=0, most=MAX_SKIPS)
        pairs = {
            (source, target)
            for target in range(1, self.convolutions + 1)
            for source in range(max(-1, target - 1 - reach), target - 1)
        }
        return tuple(sorted(pairs.union(self.skips)))

    @property
    def virtual_widths(self) -> tuple[int, ...]:
        """The channels that go up from each level, with the skipped ones counted too."""
        return tuple(sum(level.channels) for level in self.plan.levels)

    @property
    def layer_channels(self) -> list[tuple[int, int]]:
        """The channels that each layer makes, and those that skip it, features to output."""
        plan = self.plan
        if plan.has_full_cores or self.is_recurrent:
            made = self.bonds if plan.has_full_cores else self.widths
            return [(size, 0) for size in (plan.features, *made, self.outputs)]
        sizes = [(plan.features,), *(level.channels for level in plan.levels)]
        layers = [(plan.features, 0)]
        for link in (level.first_link for level in plan.levels):
            entering: Sequence[int] = sizes[link.source]
            for step in link.steps:
                layers.append(
                    (step.weights.block.rows, sum(entering[group] for group in step.keeps))
                )
                entering = step.channels_after(entering)
        return [*layers, (plan.output.block.rows, 0)]

    @property
    def is_multilinear(self) -> bool:
        """Whether it is a tensor decomposition: linear, decomposable, and pooled by product."""
        skips_multiply = self.skip_pool == "product" or not self.connections
        multiplies = self.activation == "linear" and self.pool == "product" and skips_multiply
        return multiplies and self.plan.is_decomposable

    @property
    def multilinear_needs(self) -> str:
        """What a network that is not multilinear lacks, in words."""
        if self.plan.is_decomposable:
            return "linear activation and product pooling, of both convolutions and skips"
        return f"kernel=1 (the windows of kernel={self.kernel} overlap, so it is not decomposable)"

    @property
    def has_bias(self) -> bool:
        """Whether this is a rectifier network: ReLU with max or average pooling, and a bias."""
        return self.activation == "relu" and self.pool != "product"

    @cached_property
    def plan(self) -> Plan:
        """The wiring as flat arrays, which the engines and the analyses read."""
        return make_plan(self)

    @property
    def parameter_count(self) -> int:
        """The number of weights in the convolutions and the output layer.

        It leaves out the features' own parameters, and a wide kernel's taps past the edge.
        """
        unused = sum(step.weights.block.size - step.used_weights for step in self.plan.steps)
        return sum(block.size for block in self.plan.blocks if block.role != "merge") - unused

    def replace(self, **changes: Any) -> "Architecture":
        """Return a copy with some arguments changed."""
        return Architecture(**self._arguments() | changes)

    def to_dict(self) -> dict[str, Any]:
        """Describe the architecture in JSON's types. Diagonal cores and kernel=1 are left out."""
        return {k: value for k, value in self._arguments().items() if _OMITTED.get(k) != value} | {
            "geometry": self.geometry.to_dict(),
            "widths": list(self.widths),
            "skips": [list(skip) for skip in self.skips],
        }

    @classmethod
    def from_dict(cls, described: Mapping[str, Any]) -> "Architecture":
        """Rebuild what `to_dict` described."""
        names = {field.name for field in dataclasses.fields(cls)}
        if not isinstance(described, Mapping) or {*_OMITTED, *described} != names:
            raise ValueError(f"this does not describe an architecture: {described!r:.80}")
        return cls(**{**described, "geometry": Geometry.from_dict(described["geometry"])})

    def _arguments(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def __getstate__(self) -> dict[str, Any]:
        return self._arguments()

    def __repr__(self) -> str:
        widths = self.widths[0] if len(set(self.widths)) == 1 else self.widths
        shown = [repr(self.geometry), f"features={self.features}", f"widths={widths}"]
        usual = Architecture(self.geometry, self.features, self.widths)._arguments()
        shown += [f"{k}={value!r}" for k, value in self._arguments().items() if value != usual[k]]
        return f"Architecture({', '.join(shown)})"


def _widths_by_level(widths: int | Iterable[int], depth: int) -> tuple[int, ...]:
    if not is_several(widths):
        return (integer("widths", widths, most=MAX_WIDTH),) * depth
    checked = tuple(integer("each of the widths", width, most=MAX_WIDTH) for width in widths)
    if len(checked) != depth:
        raise ValueError(
            f"the geometry has {depth} levels but {len(checked)} widths were given: "
            "give one number, or one per level"
        )
    return checked


def _checked_skips(skips: Iterable[Iterable[int]], output: int) -> tuple[tuple[int, int], ...]:
    if not isinstance(skips, Iterable):
        raise ValueError(f"skips is a list of (source, target) pairs, not {skips!r}")
    pairs = set()
    for skip in skips:
        ends = tuple(skip) if isinstance(skip, Iterable) else ()
        if len(ends) != 2:
            raise ValueError(f"each skip is a (source, target) pair, not {skip!r}")
        source, target = (integer("each end of a skip", end, least=-1) for end in ends)
        if not source + 2 <= target <= output:
            raise ValueError(
                f"skip ({source}, {target}) is out of range: it needs source + 2 <= target <= "
                f"{output}, where -1 is the features and {output} the output"
            )
        pairs.add((source, target))
    return tuple(sorted(pairs))
