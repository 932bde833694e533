"""Pooling geometry: which patches a network pools together, and in what order."""

import math
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, final

import numpy as np

from convac.structure.blending import blend_regions, blend_rules
from convac.structure.checks import MAX_DEPTH, MAX_PATCHES, grid_shape, integer, one_of
from convac.structure.drawn import Drawn
from convac.structure.regions import Regions
from convac.structure.steps import StepRule, repeat_rule
from convac.structure.trees import flatten, tree_regions

Shape = int | Sequence[int]
MAX_BLEND_PARTS = 64


@final
@dataclass(frozen=True, eq=False, repr=False)
class Geometry(Drawn):
    """Which patches a network pools together, and in what order.

    Patches that are pooled early can interact strongly, and those that meet only at the root
    cannot. Build a geometry with a class method, such as `square`. Its `shape` is that of the grid
    of patches: a length, or two or three sides. Patches are numbered row by row, from 0.

    >>> Geometry.square((28, 28))
    Geometry(square, 28 x 28, 5 levels)
    >>> Geometry.from_tree([[0, 3], [1, [2, 4]]]).depth
    3
    """

    name: str
    shape: tuple[int, ...]
    regions: Regions
    rule: StepRule | None = None
    parts: tuple["Geometry", ...] = ()
    """The trees of a blend."""

    @classmethod
    def square(cls, shape: Shape) -> "Geometry":
        """Pool 2 x 2 neighbours (2 in one dimension, 2 x 2 x 2 in three)."""
        return cls._preset("square", shape, StepRule("consecutive"))

    @classmethod
    def mirror(cls, shape: Shape) -> "Geometry":
        """Pool each position with its mirror images, left-right and top-bottom."""
        return cls._preset("mirror", shape, StepRule("mirror"))

    @classmethod
    def dilated(cls, shape: Shape) -> "Geometry":
        """Pool positions half a grid apart, so that neighbours meet last."""
        return cls._preset("dilated", shape, StepRule("dilated"))

    @classmethod
    def shallow(cls, shape: Shape) -> "Geometry":
        """Pool all patches in a single window. Such a network is a CP decomposition."""
        return cls._preset("shallow", shape, StepRule("consecutive", max(grid_shape(shape))))

    @classmethod
    def sequence(cls, length: Shape, window: int = 2) -> "Geometry":
        """Pool `window` consecutive positions (along each side, if given a shape)."""
        window = integer("window", window, least=2, most=MAX_PATCHES)
        return cls._preset("sequence", length, StepRule("consecutive", window))

    @classmethod
    def binary(cls, shape: Shape) -> "Geometry":
        """Pool pairs of neighbours, along the longest side each time. It suits full cores."""
        return cls._preset("binary", shape, StepRule("pairs"))

    @classmethod
    def chain(cls, shape: Shape) -> "Geometry":
        """Take in one patch at each level: a tensor train, or a matrix product state."""
        count = integer("the length of a chain", math.prod(grid_shape(shape)), most=MAX_DEPTH)
        windows = [[count + patch - 2, patch] for patch in range(2, count)]
        return cls.from_windows([[0, 1][:count], *windows], shape, name="chain")

    @classmethod
    def random(cls, shape: Shape, window: int = 4, seed: int = 0) -> "Geometry":
        """Pool patches chosen at random, `window` at a time."""
        sides, window = grid_shape(shape), integer("window", window, least=2)
        count = math.prod(sides)
        in_order = repeat_rule((count,), StepRule("consecutive", min(window, count)))
        shuffled = np.r_[np.random.default_rng(seed).permutation(count), count : len(in_order)]
        return cls("random", sides, replace(in_order, child=shuffled[in_order.child]))

    @classmethod
    def from_tree(cls, tree: Sequence[Any], shape: Shape | None = None) -> "Geometry":
        """Pool as nested lists of patch numbers say: each list is a window.

        `[[0, 3], [1, 2]]` pools patches 0 and 3, patches 1 and 2, and then the two results. `shape`
        lays the patches out on a grid; without it they lie in a row.
        """
        windows = flatten(tree)
        count = sum(map(len, windows)) - len(windows) + 1
        if shape is not None and math.prod(grid_shape(shape)) != count:
            raise ValueError(f"the tree holds {count} patches, which is not the shape {shape!r}")
        return cls.from_windows(windows, count if shape is None else shape)

    @classmethod
    def from_windows(
        cls, windows: Sequence[Sequence[int]], shape: Shape, name: str = "tree"
    ) -> "Geometry":
        """Pool as a flat list of windows says, each a list of region numbers.

        With N patches, regions 0 to N - 1 are the patches, and window `i` makes region `N + i`.
        """
        sides = grid_shape(shape)
        return cls(name, sides, tree_regions(math.prod(sides), windows))

    @classmethod
    def blend(cls, *geometries: "Geometry") -> "Geometry":
        """Hold several geometries in one network, which learns a weighted sum of their windows.

        A blend of presets such as `square` and `mirror` may also switch between them from level to
        level. A geometry whose patches lie in a plain row takes the grid of the others.
        """
        if len(geometries) < 2 or not all(isinstance(each, cls) for each in geometries):
            raise ValueError("a blend takes two or more geometries, as separate arguments")
        parts = tuple(part for each in geometries for part in each.parts or (each,))
        integer("the number of geometries in a blend", len(parts), most=MAX_BLEND_PARTS)
        grid = max((part.shape for part in parts), key=len)
        parts = tuple(
            cls(part.name, grid, part.regions) if part.shape == (math.prod(grid),) != grid else part
            for part in parts
        )
        shapes = list(dict.fromkeys(part.shape for part in parts))
        if len(shapes) > 1:
            raise ValueError(f"a blend needs one shape, not {shapes[0]} and {shapes[1]}")
        rules = list(dict.fromkeys(part.rule for part in parts if part.rule))
        graphs = [blend_rules(shapes[0], rules)] if rules else []
        graphs += [part.regions for part in parts if not part.rule]
        regions = graphs[0] if len(graphs) == 1 else blend_regions(graphs)
        return cls("+".join(part.name for part in parts), shapes[0], regions, parts=parts)

    @classmethod
    def named(cls, name: str, shape: Shape) -> "Geometry":
        """Build a preset by name, or a blend of presets such as "square+mirror"."""
        if isinstance(name, str) and "+" in name:
            return cls.blend(*(cls.named(part.strip(), shape) for part in name.split("+")))
        one_of("geometry", name, GEOMETRY_NAMES)
        geometry: Geometry = getattr(cls, name)(shape)
        return geometry

    @classmethod
    def _preset(cls, name: str, shape: Shape, rule: StepRule) -> "Geometry":
        sides = grid_shape(shape)
        return cls(name, sides, repeat_rule(sides, rule), rule)

    @property
    def patch_count(self) -> int:
        """N, the number of patches."""
        return self.regions.leaves

    @property
    def depth(self) -> int:
        """L, the number of poolings. The patches are level 0, and the root is level L."""
        return self.regions.depth

    @property
    def is_tree(self) -> bool:
        """Whether every region is made in just one way, as it is in all but blends."""
        return len(self.regions.edge_start) - 1 == len(self.regions) - self.patch_count

    @property
    def is_chain(self) -> bool:
        """Whether each level takes in one more patch."""
        pools_pairs = bool((np.diff(self.regions.edge_start) == 2).all())
        return self.is_tree and pools_pairs and self.depth == self.patch_count - 1

    @cached_property
    def is_layered(self) -> bool:
        """Whether every child is exactly one level below its parent."""
        level = self.regions.level
        return bool((level[self.regions.parent] == level[self.regions.child] + 1).all())

    @cached_property
    def grids(self) -> tuple[tuple[int, ...], ...]:
        """The shape in which each level's regions lie, row by row. Only presets have them.

        >>> Geometry.square((3, 4)).grids
        ((3, 4), (2, 2), (1, 1))
        """
        if self.rule is None:
            return ()
        shapes = [self.shape]
        for _ in range(self.depth):
            shapes.append(self.rule.apply(np.zeros(shapes[-1], dtype=np.int64)).shape[:-1])
        return tuple(shapes)

    def in_pairs(self) -> "Geometry":
        """Return a tree with each larger window split into pairs, as full cores need.

        >>> Geometry.shallow(4).in_pairs() == Geometry.from_tree([[0, 1], [2, 3]])
        True
        """
        if not self.is_tree:
            raise ValueError(f"only a tree can be split into pairs, and {self!r} is a blend")
        graph = self.regions
        if np.diff(graph.edge_start).max() <= 2:
            return self
        windows: list[list[int]] = []
        number = list(range(graph.leaves))
        for region in range(graph.leaves, len(graph)):
            waiting = deque(number[child] for child in graph.children(region))
            while len(waiting) > 1:
                windows.append([waiting.popleft(), waiting.popleft()])
                waiting.append(graph.leaves + len(windows) - 1)
            number.append(waiting[0])
        return Geometry.from_windows(windows, self.shape, self.name)

    def to_dict(self) -> dict[str, Any]:
        """Describe the geometry in JSON's types."""
        if self.parts:
            return {"blend": [part.to_dict() for part in self.parts]}
        described = {"name": self.name, "shape": list(self.shape)}
        if self.rule:
            return described | {"window": self.rule.window}
        windows = np.split(self.regions.child, self.regions.edge_start[1:-1])
        return described | {"windows": [window.tolist() for window in windows]}

    @classmethod
    def from_dict(cls, described: Mapping[str, Any]) -> "Geometry":
        """Rebuild what `to_dict` described."""
        match described:
            case {"blend": list(parts)} if all(
                isinstance(part, dict) and "blend" not in part for part in parts
            ):
                integer("the number of geometries in a blend", len(parts), most=MAX_BLEND_PARTS)
                return cls.blend(*map(cls.from_dict, parts))
            case {"name": str(name), "shape": list(shape), "windows": list(windows)} if all(
                isinstance(window, list) for window in windows
            ):
                return cls.from_windows(windows, shape, name)
            case {"name": "sequence", "shape": list(shape), "window": window}:
                return cls.sequence(shape, window)
            case {
                "name": "square" | "mirror" | "dilated" | "shallow" | "binary",
                "shape": list(shape),
            }:
                return cls.named(described["name"], shape)
        raise ValueError(f"this does not describe a geometry: {described!r:.80}")

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Geometry)
            and self.shape == other.shape
            and all(map(np.array_equal, self.regions.arrays, other.regions.arrays))
        )

    def __hash__(self) -> int:
        return hash((self.shape, self.regions.child.tobytes()))

    def __repr__(self) -> str:
        levels = f"{self.depth} level{'s' * (self.depth > 1)}"
        return f"Geometry({self.name}, {' x '.join(map(str, self.shape))}, {levels})"


GEOMETRY_NAMES = ("square", "mirror", "dilated", "shallow", "sequence", "binary", "chain", "random")
