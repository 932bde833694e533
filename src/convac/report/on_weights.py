"""The report's section on what a model, with its own weights, ties together."""

from functools import partial

import numpy as np

from convac.aliases import Floats, Mask
from convac.report import correlation
from convac.report.correlation import NEGLIGIBLE
from convac.report.sections import Section, in_prose, quoted
from convac.report.subjects import Subject, architecture_of, column_names, is_density, joint_of
from convac.structure.architecture import Architecture
from convac.theory.correlation.entanglement import region_entanglement

_TITLE = "What it has learned to correlate"
_NAMED = 3
_CLEAR = 3
"""So many standard errors tell a value from zero."""


def learned(subject: Subject, seed: int) -> Section | None:
    """Measure each region against the rest: by mutual information, or else entanglement."""
    if isinstance(subject, Architecture) or architecture_of(subject).geometry.patch_count < 2:
        return None
    try:
        return _information(subject, seed) if is_density(subject) else _entanglement(subject)
    except ValueError as refusal:
        return Section(_TITLE, paragraphs=[f"This is not measured here: {refusal}."])


def _information(subject: Subject, seed: int) -> Section:
    found, names = correlation.information_by_region(subject, None, seed), column_names(subject)
    is_clear, top = found.value > np.maximum(_CLEAR * found.error, NEGLIGIBLE), found.value.argmax()
    joint, whose = joint_of(subject), ""
    if joint and len(joint.models) + len(joint.shallow.gaussians + joint.shallow.trees) > 1:
        whose = ", here in the model's first network"
    elif architecture_of(subject).outputs > 1:
        whose = ", here in the mean of its outputs"
    finding = "No region is measurably tied to the rest."
    if is_clear.any():
        finding = (
            f"The highest, at level {found.geometry.regions.level[top]}, is "
            f"{found.value[top]:.2g} nats: as much as telling {np.exp(found.value[top]):,.1f} "
            "equally likely cases apart."
        )
    method = "The values are exact."
    if found.samples:
        method = (
            f"The values are estimated from {found.samples:,} of the model's own samples, with "
            f"standard errors of up to {found.error.max():.1g} nats."
        )
    paragraphs = [
        f"Mutual information measures how much one region's values tell of all the rest{whose}. "
        f"At 0 the region is independent. {finding}",
        method,
        *_ranked(found.value, is_clear, names),
    ]
    caption = "Brighter regions tell more of the rest of the input."
    figure = partial(correlation.mutual_information, found, names=names)
    return Section(_TITLE, paragraphs=paragraphs, figures={caption: figure})


def _entanglement(subject: Subject) -> Section:
    found, names = region_entanglement(subject), column_names(subject)
    classes = getattr(subject, "classes_", None)
    whose = "" if architecture_of(subject).outputs == 1 else ", here in its first output"
    whose = whose if classes is None else f", here in its score for class {quoted(classes[0])}"
    is_clear, top = found.renyi2 > NEGLIGIBLE, found.renyi2.argmax()
    finding = f"No region reaches {NEGLIGIBLE:g} nats."
    if is_clear.any():
        finding = (
            f"The highest, at level {found.geometry.regions.level[top]}, is "
            f"{found.renyi2[top]:.2g} nats: on a scale from 0 to 1, the nearest function without "
            f"that tie is {found.distance[top]:.2g} away."
        )
    paragraphs = [
        "Entanglement measures how strongly the trained weights tie one region to all the rest"
        f"{whose}. At 0 the region is independent. {finding}",
        "The measure weighs each input by the square of its score, so it describes the patterns "
        "that the model favours most. Low values do not rule out ties among rarer ones.",
        *_ranked(found.renyi2, is_clear, names),
    ]
    caption = "Brighter regions depend more on the rest of the input."
    figure = partial(correlation.entanglement, found, names=names)
    return Section(_TITLE, paragraphs=paragraphs, figures={caption: figure})


def _ranked(values: Floats, is_clear: Mask, names: list[str] | None) -> list[str]:
    """Name the columns most and least tied to the others, but put no noise in order."""
    if not names or len(names) < 2 * _NAMED:
        return []
    order = [at for at in np.argsort(-values[: len(names)], kind="stable") if is_clear[at]]
    if not (tied := [quoted(names[at]) for at in order]):
        return []
    most = "columns most tied to the others are" if tied[1:] else "only column clearly tied is"
    least = f"; the least, {in_prose(tied[: -_NAMED - 1 : -1])}" * (len(tied) == len(names))
    return [f"The {most} {in_prose(tied[:_NAMED])}{least}."]
