"""The Design view: a network's separation rank across a painted partition. It needs no torch."""

import functools
import json
import math
from typing import final

from convac.explore.masks import mask_text, read_mask
from convac.explore.questions import Json, Parts, Question, Slow, field
from convac.structure.architecture import Architecture
from convac.structure.checks import integer, one_of
from convac.structure.geometry import Geometry
from convac.structure.partition import NAMES, partition
from convac.theory.ranks.separation import separation_rank
from convac.theory.text import readable

GEOMETRIES = "square", "mirror", "dilated", "binary", "chain", "shallow", "random", "square+mirror"
MAX_SIDE = 64
LIMITS = {"features": 256, "widths": 1024, "growth": 6, "kernel": 7}
"""Within these, a first answer takes at most a second or two. Python has far higher limits."""
_MAX_SKIPS = 32
_OPTIONS = (*LIMITS, "skips", "sharing", "cores", "activation", "pool")
_FEW_PATCHES = 32 * 32
"""Up to here, a first answer takes less time than starting a process would."""
_PAUSE = 0.25
"""In seconds. A partition that has not changed for so long is worth refining the bounds for."""


@final
class Design:
    """Answers for any network of a preset geometry."""

    name = "design"

    @property
    def description(self) -> Json:
        limits = LIMITS | {"side": MAX_SIDE}
        return {"geometries": GEOMETRIES, "partitions": NAMES, "limits": limits}

    @property
    def questions(self) -> dict[str, Question]:
        return {"partition": _named_partition, "rank": _rank}


def _named_partition(request: Json) -> Parts:
    one_of("the partition", name := field(request, "name", str), NAMES)  # and so it is no file
    yield {"mask": mask_text(partition(_shape(request), name))}


def _rank(request: Json) -> Parts:
    """Yield the bounds that take linear time and, unless they meet, those of the usual effort."""
    quick, refined = (functools.partial(_assess, request, effort) for effort in (0, 1))
    yield quick() if math.prod(_shape(request)) <= _FEW_PATCHES else Slow(quick, in_process=True)
    yield Slow(refined, _PAUSE, in_process=True)


def _assess(request: Json, effort: int) -> Json:
    shape = _shape(request)
    network = _architecture(
        field(request, "geometry", str), shape, json.dumps(field(request, "options", dict))
    )
    mask = read_mask(field(request, "mask", str), shape)
    rank = separation_rank(network, mask, effort=effort)
    smaller_side = int(min(mask.sum(), (~mask).sum()))
    return {
        "final": rank.exact or effort > 0,
        "rank": rank.to_dict() | {"lower": readable(rank.lower), "upper": readable(rank.upper)},
        "log10_ceiling": smaller_side * math.log10(network.features),
        "parameters": network.parameter_count,
        "regions": _regions(network.geometry),
    }


@functools.lru_cache(maxsize=16)
def _regions(geometry: Geometry) -> Json:
    """Describe each region by its level and its children. A patch has none."""
    graph = geometry.regions
    windows = [graph.children(region) for region in range(graph.leaves, len(graph))]
    children: list[list[int]] = [[]] * graph.leaves + windows
    return {"is_tree": geometry.is_tree, "levels": graph.level.tolist(), "children": children}


def _shape(request: Json) -> tuple[int, ...]:
    sides = field(request, "shape", list)
    integer("the number of sides", len(sides), most=2)
    return tuple(integer("each side of the grid", side, most=MAX_SIDE) for side in sides)


@functools.lru_cache(maxsize=16)
def _architecture(geometry: str, shape: tuple[int, ...], described: str) -> Architecture:
    """Build a network from its options in JSON. It keeps its plan from one stroke to the next."""
    one_of("geometry", geometry, GEOMETRIES)
    options = json.loads(described)
    for name, value in options.items():
        one_of("each option", name, _OPTIONS)
        if name in LIMITS:
            for number in value if isinstance(value, list) else [value]:
                integer(name, number, least=int(name != "growth"), most=LIMITS[name])
    if "skips" in options:
        integer("the number of skips", len(field(options, "skips", list)), 0, _MAX_SKIPS)
    return Architecture(Geometry.named(geometry, shape), **options)
