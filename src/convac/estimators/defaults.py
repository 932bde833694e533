"""Choose a classifier's open settings, and hold the rules that `density_defaults.py` shares.

Each rule was chosen on validation rows.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np

from convac.data.encodings.image import ImageEncoding
from convac.estimators.settings import Settings
from convac.estimators.task import Task
from convac.structure.checks import integer, one_of
from convac.structure.geometry import Geometry

PRESETS = ("quick", "default", "accurate")
_UNDESIGNED = dict.fromkeys(("geometry", "features", "widths", "sharing")) | {
    "growth": 0,
    "block_size": 1,
    "cores": "diagonal",
    "weights": "normalized",
}
"""The options that describe an architecture, as they are when the user describes none."""
_EFFORT = {"members", "steps", "batch_size", "learning_rate"}
"""The options that a pilot run changes."""
_WIDE = 200
"""Past so many columns, a Chow-Liu tree is too slow to try, and each leaf gets fewer features."""
_MANY_IMAGES = 10_000
"""From here on one wide network beats an ensemble of the same cost."""
MOST_LEARNED = 4096
"""Past so many leaves, learning a tree for each member would take longer than training it."""
_FIRST_BOND, _BOND = 8, 16
"""The bonds of full cores. One of 16 has the weights of a diagonal window of width 45."""


def default_bins(rows: int, columns: int, classifies: bool) -> int:
    """Return the levels of a column of numbers. A density smooths over them, so it affords more."""
    if not classifies:
        return between(math.sqrt(rows), 16, 48)
    return between(min(math.sqrt(rows) / 2, 2048 / columns), between(rows / 25, 4, 8), 64)


def default_pixel_bins(values: int) -> int:
    """Return the levels of a density's pixels. All pixels share their features, so all count."""
    return between(math.sqrt(values) / 4, 16, 256)


def for_classifier(task: Task, given: Mapping[str, Any], preset: str) -> list[Settings]:
    """Return the settings worth comparing, the usual choice first. All keep what the user gave."""
    preset = "accurate" if preset == "sparse" else preset  # its other name in release 0.1
    one_of("preset", preset, PRESETS)
    given = dict(given)
    if isinstance(images := task.encoding, ImageEncoding):
        if isinstance(geometry := given.get("geometry"), Geometry):
            given.setdefault("patch", _patch_under(geometry, images.cell_shape))
        side = max(images.cell_shape)  # about 32 patches a side, and at least 2 x 2 pixels in each
        patch = integer(
            "patch", given.get("patch", max(2, math.ceil(side / 32)) if side >= 16 else 1)
        )
        usual, *shared = _for_images(task, images, preset, patch)
        # A shallow member makes the file many times larger, and predictions slower.
        usual = replace(usual, shallow_members=preset == "accurate" and adds_shallow(given))
        if given.get("patch", shared[0].patch) != shared[0].patch or not _can_share(geometry):
            shared = []
        options = {None: [usual, *shared], "full": shared}.get(given.get("sharing")) or [usual]
    else:
        for name, neutral in {"patch": 1, "shift": 0, "flip": False}.items():
            if given.get(name, neutral) != neutral:
                raise ValueError(f"{name}= is for images, of shape (n, h, w), and not for tables")
        has_pilot = preset != "accurate" and not given.keys() & _EFFORT
        options = _for_table(task, preset, adds_shallow(given), has_pilot)
    if has_full_cores(given) or given.get("weights") == "signed":
        options = options[:1]
    if given.get("skips") or not isinstance(given.get("widths", 1), Integral):
        options = options[:1]  # these count levels, of which the others have more
    if given.get("growth") or given.get("sharing", "none") != "none":
        options = [option for option in options if option.geometry != "chow-liu"]
    chosen = [_adapted(option, given, task) for option in options]
    return [option for at, option in enumerate(chosen) if option not in chosen[:at]]


def _adapted(settings: Settings, given: Mapping[str, Any], task: Task) -> Settings:
    """Return the settings with what the user gave, and with the changes that this calls for."""
    if given.get("skip_merge") == "add":
        width = np.ravel(given.get("widths", given.get("features", settings.first_width)))[0]
        settings = replace(settings, features=width, first_width=width, last_width=width)
    if given.get("skip_pool", "product") != "product":  # such a network takes no gaps
        settings = replace(settings, missing=0.0, shift=0, generative=0.0)
    if has_full_cores(given):
        settings = for_full_cores(settings, task)
    if given.get("weights") == "signed":  # gaps are not integrated out, but learned like any value
        settings = replace(settings, learning_rate=None, generative=0.0, missing=0.8, complete=0.5)
    settings = replace(settings, **given)
    is_bit = getattr(task.encoding, "binary", False) and settings.patch == task.x.shape[3] == 1
    return (
        replace(settings, representation="one-hot")
        if is_bit and settings.features == 2
        else settings
    )


def has_full_cores(given: Mapping[str, Any]) -> bool:
    return given.get("cores") == "full"


def for_full_cores(settings: Settings, task: Task) -> Settings:
    """A full core is exponential in its window and cubic in the width, so both are small."""
    geometry = "binary" if task.x.ndim > 2 or len(task.levels) > MOST_LEARNED else "learned"
    features = min(settings.features, 2 * _FIRST_BOND)
    return replace(
        settings, geometry=geometry, features=features, first_width=_FIRST_BOND, last_width=_BOND
    )


def adds_shallow(given: Mapping[str, Any]) -> bool:
    """A model gets shallow members too, unless the user has asked for one architecture."""
    is_designed = len(given.get("skips", ())) or any(
        str(given.get(name, usual)) != str(usual) for name, usual in _UNDESIGNED.items()
    )
    return bool(given.get("shallow_members", not is_designed))


def _for_table(task: Task, preset: str, shallow: bool, has_pilot: bool) -> list[Settings]:
    rows, columns = task.x.shape
    width = between(8 * math.ceil(task.classes / 4), 32, 256)  # two channels or more to a class
    has_gaussians = shallow and task.has_measurements  # they are worth half of the deep members
    members = between(2000 / columns, 1, 4 if has_gaussians else 8)  # about 2,000 leaves in all
    most_features = 4 if columns > _WIDE else 8 if rows < 3000 else 16
    usual = Settings(
        geometry="learned",
        representation="categorical",
        features=between(max(task.encoding.levels), 2, most_features),
        first_width=width,
        last_width=max(width, 128 if rows > 30_000 and columns > 64 else 32),
        members={"quick": 1, "default": members, "accurate": 3 * members}[preset],
        steps=between(9 * math.sqrt(rows), 300, 6000) * (2 if preset == "accurate" else 1),
        batch_size=128 if rows < 50_000 else 256,
        learning_rate=0.12,
        # Under about 200 rows, noise is learned unless the decay rises steeply.
        weight_decay=float(np.clip(max(2 / math.sqrt(rows), 5000 / rows**2), 0.015, 0.5)),
        generative=min(0.1, 4 / columns) * min(1, 3000 / rows),  # log p(x | y) grows with columns
        missing=0.9,
        complete=0.15,
        mostly_missing=rows < 1000,
        shallow_members=shallow,
        has_pilot=has_pilot and has_gaussians,  # a forest alone is no match for a full run
    )
    has_order = not getattr(task.encoding, "labels", ())  # an array's neighbours may be related
    others = ["chow-liu"] * (4 < columns <= _WIDE) + ["sequence"] * (has_order and columns > 4)
    return [usual, *(replace(usual, geometry=name) for name in others)]


def _for_images(task: Task, images: ImageEncoding, preset: str, patch: int) -> list[Settings]:
    rows, channels = len(task.x), images.shape[2]
    is_large = preset == "accurate" and rows >= _MANY_IMAGES
    by_class = min(2 * task.classes, 512)  # two channels to a class
    usual = Settings(
        geometry="square",
        representation="gaussian",
        features=24 if patch**2 * channels > 1 else 8,
        first_width=64 if is_large else 32,
        last_width=max(256 if is_large else 128 if rows >= _MANY_IMAGES else 64, by_class),
        members=1 if rows >= _MANY_IMAGES or preset == "quick" else 4,
        steps=round({"quick": 0.25, "accurate": 2}.get(preset, 1) * between(rows / 8, 400, 10_000)),
        batch_size=256 if is_large else 128,
        learning_rate=0.1,
        weight_decay=float(np.clip(2 / math.sqrt(rows), 0.008 if is_large else 0.015, 0.05)),
        generative=float(
            np.clip(3000 / rows / task.x[0].size, 0.001 if is_large else 0.0002, 0.05)
        ),
        missing=0.99,
        complete=0.1,
        mostly_missing=is_large,
        occluded=(preset == "accurate") / 8,
        patch=patch,
        shift=int(preset == "accurate"),
    )
    # Textures and symmetries need the same weights everywhere, and single pixels to compare.
    shared = Settings(
        geometry="square",
        representation="gaussian",
        features=2 if images.binary and channels == 1 else 8,
        first_width=32,
        last_width=max(32, by_class),
        members=usual.members,
        steps=round(usual.steps * 1.5),
        batch_size=64,
        learning_rate=0.1,
        missing=0.95,
        complete=0.5,
        sharing="full",
        patch=math.ceil(max(images.cell_shape) / 64),
    )
    return [usual, shared, replace(shared, geometry="mirror")]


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


def between(value: float, least: int, most: int) -> int:
    return max(least, min(int(value), most))
