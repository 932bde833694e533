"""The classifier's sizes and training settings, and how they are chosen from the data."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, final

import numpy as np

from convac.data.schema import Schema
from convac.data.schema_images import ImageSchema
from convac.data.schema_table import TableSchema
from convac.learning.recipe import in_range
from convac.structure.architecture import Architecture
from convac.structure.checks import integer, one_of
from convac.structure.geometry import PRESETS as GEOMETRY_PRESETS
from convac.structure.geometry import Geometry

PRESETS = ("quick", "default", "accurate", "sparse")
LEARNED = {"learned": "balanced", "chow-liu": "chow-liu"}
"""The geometries that are learned from the data, and their methods in `learn_geometry`."""
MOST_SHIFT = 8
MOST_MEMBERS = 64


@final
@dataclass(frozen=True)
class Settings:
    """Everything that decides a fit. `ConvACClassifier` describes the fields that users set."""

    geometry: str | Geometry
    features: int
    first_width: int
    last_width: int
    """Unless `widths` is given, the width doubles at each level from the first up to the last."""
    members: int
    steps: int
    batch_size: int
    learning_rate: float
    weight_decay: float
    generative: float
    missing: float
    complete: float
    """The share of training samples in which nothing is hidden."""
    harsh: bool = False
    """Whether large shares are hidden more often than small ones."""
    shift_below: float = 1.0
    """Training images that lose a larger share than this are not shifted."""
    widths: int | Sequence[int] | None = None
    sharing: str = "none"
    growth: int = 0
    skips: Sequence[tuple[int, int]] = ()
    block_size: int = 1
    skip_pool: str = "product"
    skip_merge: str = "concat"
    patch: int = 1
    shift: int = 0
    flip: bool = False

    def __post_init__(self) -> None:
        integer("members", self.members, most=MOST_MEMBERS)
        integer("shift", self.shift, least=0, most=MOST_SHIFT)
        for name in ("steps", "batch_size", "patch"):
            integer(name, getattr(self, name))
        for name in ("learning_rate", "weight_decay", "generative"):
            in_range(name, getattr(self, name))
        in_range("missing", self.missing, below=1)
        if not isinstance(self.geometry, Geometry) and "+" not in str(self.geometry):
            one_of("geometry", self.geometry, ("auto", *LEARNED, *GEOMETRY_PRESETS))

    @property
    def label(self) -> str:
        """The geometry, in words."""
        name = self.geometry if isinstance(self.geometry, str) else self.geometry.name
        patches = f" over {self.patch} x {self.patch} patches" * (self.patch > 1)
        return name + patches + " with shared weights" * (self.sharing != "none")

    def architecture(self, geometry: Geometry, classes: int) -> Architecture:
        doubled = (self.first_width << min(level, 20) for level in range(geometry.depth))
        widths = [min(each, self.last_width) for each in doubled]
        return Architecture(
            geometry,
            features=self.features,
            widths=widths if self.widths is None else self.widths,
            outputs=classes,
            sharing=self.sharing,
            growth=self.growth,
            skips=self.skips,
            block_size=self.block_size,
            skip_pool=self.skip_pool,
            skip_merge=self.skip_merge,
        )


def bins_for(rows: int, columns: int) -> int:
    """Return how many levels a column of numbers gets."""
    return _between(min(math.sqrt(rows) / 2, 2048 / columns), _between(rows / 25, 4, 8), 64)


def candidates(
    schema: Schema, rows: int, classes: int, preset: str, given: Mapping[str, Any]
) -> list[Settings]:
    """Return the settings worth racing, the usual choice first. All keep what the user gave."""
    one_of("preset", preset, PRESETS)
    given = dict(given)
    is_sparse, preset = preset == "sparse", preset.replace("sparse", "accurate")
    if isinstance(schema, TableSchema):
        for name, neutral in {"patch": 1, "shift": 0, "flip": False}.items():
            if given.get(name, neutral) != neutral:
                raise ValueError(f"{name}= is for images, of shape (n, h, w), and not for tables")
        options = _for_table(schema, rows, classes, preset)
    else:
        if isinstance(geometry := given.get("geometry"), Geometry):
            given.setdefault("patch", _patch_under(geometry, schema.image))
        patch = integer("patch", given.get("patch", _usual_patch(schema)))
        usual, *shared = _for_images(schema, rows, classes, preset, patch)
        if given.get("patch", shared[0].patch) != shared[0].patch or not _can_share(geometry):
            shared = []
        by_sharing = {None: [usual, *shared], "full": shared}
        options = by_sharing.get(given.get("sharing")) or [usual]
    if is_sparse:
        options = [
            replace(each, generative=max(each.generative, 0.02), harsh=True, shift_below=0.8)
            if each.sharing == "none"
            else each
            for each in options
        ]
    if given.get("skips") or not isinstance(given.get("widths", 1), Integral):
        options = options[:1]  # these count levels, of which the others have more
    if given.get("growth") or given.get("sharing", "none") != "none":
        options = [option for option in options if option.geometry != "chow-liu"]
    chosen = [replace(_connected(option, given), **given) for option in options]
    return [option for at, option in enumerate(chosen) if option not in chosen[:at]]


def _connected(settings: Settings, given: Mapping[str, Any]) -> Settings:
    """Adapt the defaults to the connections that the user asked for."""
    if given.get("skip_merge") == "add":
        width = np.ravel(given.get("widths", given.get("features", settings.first_width)))[0]
        settings = replace(settings, features=width, first_width=width, last_width=width)
    if given.get("skip_pool", "product") != "product":  # such a network takes no gaps
        settings = replace(settings, missing=0.0, shift=0, generative=0.0)
    return settings


def _for_table(schema: TableSchema, rows: int, classes: int, preset: str) -> list[Settings]:
    columns = len(schema.leaves)
    width = _between(8 * math.ceil(classes / 4), 32, 256)
    members = _between(2000 / columns, 1, 8)
    steps = _between(9 * math.sqrt(rows), 300, 6000)
    usual = Settings(
        geometry="learned",
        features=_between(max(schema.levels), 2, 4 if columns > 200 else 8 if rows < 3000 else 16),
        first_width=width,
        last_width=max(width, 128 if rows > 30_000 and columns > 64 else 32),
        members={"quick": 1, "default": members, "accurate": 3 * members}[preset],
        steps=steps * (2 if preset == "accurate" else 1),
        batch_size=128 if rows < 50_000 else 256,
        learning_rate=0.12,
        # Under about 200 rows, noise is learned unless the decay rises steeply.
        weight_decay=float(np.clip(max(2 / math.sqrt(rows), 5000 / rows**2), 0.015, 0.5)),
        generative=min(0.1, 4 / columns) * min(1, 3000 / rows),
        missing=0.9,
        complete=0.15,
        harsh=rows < 1000,
    )
    others = ["chow-liu"] * (4 < columns <= 200) + ["sequence"] * (not schema.named and columns > 4)
    return [usual, *(replace(usual, geometry=name) for name in others)]


def _for_images(
    schema: ImageSchema, rows: int, classes: int, preset: str, patch: int
) -> list[Settings]:
    effort = {"quick": 0.25, "default": 1, "accurate": 2}[preset]
    is_large = preset == "accurate" and rows >= 10_000
    least_generative = 0.001 if is_large else 0.0002
    usual = Settings(
        geometry="square",
        features=24 if patch**2 * schema.channels > 1 else 8,
        first_width=64 if is_large else 32,
        last_width=max(256 if is_large else 128 if rows >= 10_000 else 64, min(2 * classes, 512)),
        members=1 if rows >= 10_000 or preset == "quick" else 4,
        steps=round(effort * _between(rows / 8, 400, 10_000)),
        batch_size=256 if is_large else 128,
        learning_rate=0.1,
        weight_decay=float(np.clip(2 / math.sqrt(rows), 0.008 if is_large else 0.015, 0.05)),
        generative=float(np.clip(3000 / rows / math.prod(schema.shape), least_generative, 0.05)),
        missing=0.99,
        complete=0.1,
        harsh=is_large,
        patch=patch,
        shift=int(preset == "accurate"),
    )
    # Textures and symmetries need the same weights everywhere, and single pixels to compare.
    shared = replace(
        usual,
        features=2 if schema.binary and schema.channels == 1 else 8,
        first_width=32,
        last_width=max(32, min(2 * classes, 512)),
        steps=round(usual.steps * 1.5),
        batch_size=64,
        weight_decay=0.0,
        generative=0.0,
        missing=0.95,
        complete=0.5,
        harsh=False,
        sharing="full",
        patch=math.ceil(max(schema.image) / 64),
        shift=0,
    )
    return [usual, shared, replace(shared, geometry="mirror")]


def _usual_patch(schema: ImageSchema) -> int:
    side = max(schema.image)
    return max(2, math.ceil(side / 32)) if side >= 16 else 1


def _can_share(geometry: str | Geometry | None) -> bool:
    """Whether all windows of a level are alike, so that one matrix could serve them."""
    name = geometry.name if isinstance(geometry, Geometry) else str(geometry or "square")
    return set(name.split("+")) <= {"square", "mirror", "dilated"}


def _patch_under(geometry: Geometry, image: tuple[int, ...]) -> int:
    """Return the side of the patches into which a geometry cuts the image."""
    for patch in range(1, max(image) + 1):
        if math.prod(math.ceil(side / patch) for side in image) <= geometry.patch_count:
            break
    return patch


def _between(value: float, least: int, most: int) -> int:
    return max(least, min(int(value), most))
