"""The report's sections on a network itself: how it is built, and what it can correlate."""

import math
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from convac.aliases import Mask
from convac.report import expressiveness, networks
from convac.report.expressiveness import interval
from convac.report.rendering import Drawing
from convac.report.sections import Section, in_prose, quoted
from convac.report.style import counted, sides
from convac.report.subjects import Subject, architecture_of, column_names
from convac.structure.architecture import Architecture
from convac.structure.geometry import Geometry
from convac.structure.partition import Parts, partition
from convac.theory.analysis import Analysis, analyze
from convac.theory.dense.gain import dense_gain
from convac.theory.network import network_of
from convac.theory.ranks.overlaps.circuit import Sides
from convac.theory.ranks.rank import Rank
from convac.theory.text import readable

if TYPE_CHECKING:
    from convac.estimators.joint import Joint

_NAMED = 3
_BRANCH, _NEIGHBOURS = "largest branch", "one of each window"


def network(subject: Subject) -> Section:
    """Describe the geometry, the sizes and the skips."""
    built = architecture_of(subject)
    shown, plan = built.geometry, built.plan
    leaves = counted(shown.patch_count, "column")
    if column_names(subject) is None:
        leaves = f"{sides(shown.shape)} patches"
    sentences = [
        f"The network pools {leaves} in {counted(shown.depth, 'level')}, by the {shown.name} "
        f"geometry. It has {counted(built.parameter_count, 'weight')} besides those of its "
        f"features, and makes {counted(plan.multiply_adds, 'multiply-add')} for each input."
    ]
    if built.cores == "full":
        sentences.append(
            "Its cores are full: each region has a tensor over all channels of its parts, and the "
            f"widest bond between two cores has {counted(max(built.bonds), 'channel')}."
        )
    if built.kernel > 1:
        kernel = sides((built.kernel,) * len(shown.shape))
        sentences.append(f"Each convolution reads {kernel} regions, fewer at an edge.")
    if built.is_recurrent:
        sentences.append("Every level of the chain has the same weights.")
    if (members := len(getattr(subject, "models_", ()))) > 1:
        sentences.append(
            f"The model averages {members} such networks, whose geometries may differ. "
            "What this report says of structure and correlation is about the first."
        )
    figures: dict[str, Drawing] = {
        "Which parts of the input are pooled together, and when.": partial(
            networks.geometry, subject
        ),
        "The channels of each layer, and any skips.": partial(networks.architecture, subject),
    }
    return Section("How it is built", paragraphs=sentences, code=repr(built), figures=figures)


def mixtures(joint: "Joint") -> Section:
    """Describe a regressor's members."""
    members = joint.shallow.gaussians
    sentence = (
        f"The model averages {counted(len(members), 'mixture')} of Gaussians"
        f"{' and a forest of decision trees' * bool(joint.shallow.forests)}, over "
        f"{counted(len(joint.columns), 'column')}."
    )
    shallow = "These are shallow networks, so there is no pooling geometry to analyse."
    return Section("How it is built", [sentence], [f"{sentence} {shallow}"])


def capacity(subject: Subject, partitions: Parts | None, seed: int) -> Section:
    """Say across which partitions the network can and cannot model strong correlation."""
    found = analyze(subject, _partitions(subject) if partitions is None else partitions, seed=seed)
    section = Section("What it can and cannot correlate", summary=found.invariances[-1:])
    if not found.ranks:
        reason = found.refusal or "it has a single patch"
        section.paragraphs = [
            f"This network has no separation ranks: {reason}.",
            *found.invariances,
        ]
        return section

    dimensions = network_of(subject).plan.leaf_dimensions
    most = {name: Sides(mask, dimensions).full_rank for name, mask in found.masks.items()}
    verdicts = {name: _verdict(rank, most[name]) for name, rank in found.ranks.items()}
    section.summary[:0] = _findings(found, verdicts, most)
    meaning, *on_depth = found.largest_notes or [
        "It depends on the architecture alone, and holds for almost all weights."
    ]
    section.summary[:0] = [meaning] * found.is_largest
    section.paragraphs = [
        "Split the input into two sides. The separation rank counts the independent ways in which "
        f"the network can tie one side to the other: at 1 it treats them as unrelated. {meaning} "
        "A rank is called strong here "
        "if it has half the digits of the full rank, which is that of an unrestricted tensor over "
        "the same features, and weak if it has a quarter or fewer.",
        *found.overlap_notes,
        *section.summary[found.is_largest :],
        *found.invariances[:-1],
        *on_depth,
    ]
    if found.is_model and found.is_largest:
        section.paragraphs[0] += " The table has a lower bound for the model's own weights."
    elif found.is_model:
        section.paragraphs[0] += (
            " These are the ranks that the model could have. Its own weights may give less, and "
            "the table has a lower bound for them."
        )
    if not found.is_largest and (found.shallow_width or 0) > max(found.architecture.virtual_widths):
        width = readable(found.shallow_width or 0)
        section.paragraphs.append(
            f"To match what almost all weights give, a {found.shallow_network} would need at "
            f"least {width} channels."
        )
    heading = "Largest rank" if found.is_largest else "Rank"
    section.table = [["Partition", heading, "Full rank", "Verdict"]] + [
        [name, interval(rank), readable(most[name]), verdicts[name]]
        for name, rank in found.ranks.items()
    ]
    if found.is_model:
        owns = [f"at least {rank.own}" if rank.own else "unknown" for rank in found.ranks.values()]
        for row, own in zip(section.table, ["With its own weights", *owns], strict=True):
            row.append(own)
    caption = "Separation ranks. A thick line joins bounds that differ."
    section.figures[caption] = partial(expressiveness.ranks, _with_rivals(subject, found))
    if (names := column_names(subject)) and partitions is None:
        section.paragraphs.insert(1, _about_columns(found.masks[_BRANCH], names))
    elif not names and not any(rank.templates for rank in found.ranks.values()):
        weakest = min(most, key=lambda name: math.log(found.ranks[name].upper + 1, most[name] + 1))
        caption = (
            f"The most limited split, {quoted(weakest)}. All that passes between its sides goes "
            "through the channels of the regions in colour."
        )
        mask, rank = found.masks[weakest], found.ranks[weakest]
        section.figures[caption] = partial(expressiveness.partition, subject, mask, rank=rank)
    return section


def _about_columns(branch: Mask, names: list[str]) -> str:
    inside = [quoted(names[at]) for at in np.flatnonzero(branch)]
    others = len(inside) - 2 * _NAMED
    shown = inside if others < 2 else [*inside[: 2 * _NAMED], f"{others:,} more"]
    return (
        f"The {quoted(_BRANCH)} of its tree is {in_prose(shown)}; these meet the other columns "
        f"last. {quoted(_NEIGHBOURS.capitalize())} parts the columns that are pooled first."
    )


def _partitions(subject: Subject) -> dict[str, Mask] | None:
    """Columns have no left or right, so a table is split along its tree and across it."""
    shown = architecture_of(subject).geometry
    if column_names(subject) is None or shown.patch_count < 2:
        return None
    regions = shown.regions
    branches = [regions.patches(child) for child in regions.children(len(regions) - 1)]
    first = regions.edge_start[: regions.split_start[regions.level_start[2]]]
    parts: dict[str, Any] = {
        _BRANCH: max(branches, key=len),
        _NEIGHBOURS: np.unique(regions.child[first]),
        "random half": "random",
    }
    masks = {name: partition(shown, part) for name, part in parts.items()}
    return {name: mask for name, mask in masks.items() if name == _BRANCH or not mask.all()}


def _verdict(rank: Rank, full: int) -> str:
    if rank.upper == 1:
        return "none"
    verdicts = {
        "strong" if bound**2 >= full else "weak" if bound**4 <= full else "moderate"
        for bound in (rank.lower, rank.upper)
    }
    return verdicts.pop() if len(verdicts) == 1 else "undecided"


def _findings(found: Analysis, verdicts: dict[str, str], full: dict[str, int]) -> list[str]:
    openings = {
        "strong": "It can model strong correlation across",
        "moderate": "It can model moderate correlation across",
        "weak": "It cannot model strong correlation across",
        "none": "It cannot model any correlation across",
        "undecided": "The bounds leave open how much it can model across",
    }
    sentences = []
    for verdict, opening in openings.items():
        if names := [name for name in verdicts if verdicts[name] == verdict]:
            ranks = [found.ranks[name] for name in names]
            ends = min(rank.lower for rank in ranks), max(rank.upper for rank in ranks)
            bound = " to ".join(dict.fromkeys(map(readable, ends)))
            if len(possible := {full[name] for name in names}) == 1 and max(possible) >= ends[1]:
                bound += f" of a possible {readable(*possible)}"
            splits = f"the {in_prose(list(map(quoted, names)))} split{'s' * (len(names) > 1)}"
            what = "largest rank" if found.is_largest else "rank"
            sentences.append(f"{opening} {splits}: the {what} is {bound}.")
    return sentences


def _with_rivals(subject: Subject, found: Analysis) -> dict[str, Analysis]:
    """Put an architecture beside the same one under the other usual geometries."""
    own = found.architecture.geometry
    compared = {own.name: found}
    if isinstance(subject, Architecture) and len(own.shape) > 1:
        for rival in (Geometry.square(own.shape), Geometry.mirror(own.shape)):
            if rival != own and rival.depth == own.depth:
                other = subject.replace(geometry=rival)
                compared[f"if {rival.name}"] = analyze(other, found.masks, effort=0)
    return compared


def skips(subject: Subject, seed: int) -> Section | None:
    """Weigh a network's skips against widening it."""
    built = architecture_of(subject)
    if not (built.connections and built.is_multilinear):
        return None
    gain = dense_gain(subject, seed=seed)
    sentence = (
        f"Without its skips, it would need a first width of "
        f"{' to '.join(map(str, dict.fromkeys(gain.typical_widths)))} in place "
        f"of {built.widths[0]} to compute what almost all weights give."
    )
    caption = "The gain of the skips against the weights that they add."
    figures: dict[str, Drawing] = {caption: partial(expressiveness.dense_gain, gain)}
    return Section("What its skips buy", [sentence], [sentence], figures=figures)
