"""Everything that decides a fit, for any estimator."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import final

from convac.learning.recipe import in_range
from convac.structure.architecture import Architecture
from convac.structure.checks import integer, one_of
from convac.structure.geometry import GEOMETRY_NAMES, Geometry

LEARNED = {"learned": "balanced", "chow-liu": "chow-liu"}
"""The geometries that are learned from the data, and their methods in `learn_geometry`."""
MOST_SHIFT, MOST_MEMBERS = 8, 1024


@final
@dataclass(frozen=True)
class Settings:
    """The estimators describe the fields that users set, and the defaults choose the others."""

    geometry: str | Geometry
    representation: str
    features: int
    first_width: int
    last_width: int
    """Unless `widths` is given, the width doubles at each level from the first up to the last."""
    members: int
    steps: int
    batch_size: int
    learning_rate: float | None
    """None for signed weights, whose rate depends on the geometry's depth."""
    missing: float
    complete: float = 0.0
    """The share of training samples in which nothing is hidden."""
    mostly_missing: bool = False
    """Whether large shares are hidden more often than small ones."""
    occluded: float = 0.0
    """The share of training images that lose a rectangle, and not scattered pixels."""
    weight_decay: float = 0.0
    generative: float = 0.0
    pseudocount: float = 0.1
    widths: int | Sequence[int] | None = None
    sharing: str = "none"
    growth: int = 0
    skips: Sequence[tuple[int, int]] = ()
    block_size: int = 1
    skip_pool: str = "product"
    skip_merge: str = "concat"
    cores: str = "diagonal"
    weights: str = "normalized"
    patch: int = 1
    shift: int = 0
    shifted: float = 1.0
    """The share of training images that may be shifted."""
    flip: bool = False
    specialists: bool = False
    """Whether each member learns from its own group of the rows, `batch_size` of them a step."""
    shallow_members: bool = False
    tree_steps: int = 0
    """The most steps of a density's latent trees, all members together; 0 if none are tried."""
    has_pilot: bool = False
    """Whether a short run comes first, and stands if the shallow members are ahead of it."""

    def __post_init__(self) -> None:
        integer("members", self.members, most=MOST_MEMBERS)
        integer("shift", self.shift, least=0, most=MOST_SHIFT)
        for name in ("steps", "batch_size", "patch"):
            integer(name, getattr(self, name))
        for name in ("learning_rate", "weight_decay", "generative"):
            in_range(name, 0 if getattr(self, name) is None else getattr(self, name))
        one_of("weights", self.weights, ("normalized", "signed"))
        in_range("missing", self.missing, below=1)
        if not isinstance(self.geometry, Geometry) and "+" not in str(self.geometry):
            one_of("geometry", self.geometry, ("auto", *LEARNED, *GEOMETRY_NAMES))

    @property
    def groups(self) -> int:
        """How many groups the rows are shared out in."""
        return self.members if self.specialists else 1

    @property
    def label(self) -> str:
        """The geometry, in words."""
        name = self.geometry if isinstance(self.geometry, str) else self.geometry.name
        patches = f" over {self.patch} x {self.patch} patches" * (self.patch > 1)
        return name + patches + " with shared weights" * (self.sharing != "none")

    def architecture(self, geometry: Geometry, outputs: int) -> Architecture:
        doubled = (self.first_width << min(level, 20) for level in range(geometry.depth))
        widths = [min(each, self.last_width) for each in doubled]
        if self.sharing != "none" and not geometry.is_layered:  # all levels share one matrix
            widths = widths[-1:] * len(widths)
        connections = "sharing", "growth", "skips", "block_size", "skip_pool", "skip_merge"
        return Architecture(
            geometry,
            features=self.features,
            widths=widths if self.widths is None else self.widths,
            outputs=outputs,
            cores=self.cores,
            **{name: getattr(self, name) for name in connections},
        )
