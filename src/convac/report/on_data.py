"""The report's sections on data: accuracy, calibration, and what missing values cost."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from convac.aliases import Mask
from convac.data.encodings.encoding import Samples
from convac.data.encodings.image import ImageEncoding
from convac.data.masking import mask
from convac.data.repeated_warnings import already_warned
from convac.estimators.evaluation import fills, regressors
from convac.estimators.evaluation.classifiers import (
    Predictions,
    checked_samples,
    classified,
    wilson,
)
from convac.estimators.evaluation.regressors import COVERAGE, Forecasts
from convac.estimators.joint import Joint
from convac.report import images, regression, results
from convac.report.regression import COVERAGES
from convac.report.rendering import Drawing
from convac.report.results import SHARES, Curve
from convac.report.sections import Section, in_prose, quoted
from convac.report.style import counted
from convac.report.subjects import Subject

_MOST_CLASSIFIED = 20_000
"""The samples that are classified again for each share that is hidden."""
_MOST_REGRESSED = 5_000
"""Likewise for a regressor, each of whose intervals takes a search."""
_MOST_FILLED = 200_000
"""Likewise, the values of the samples that are filled."""
_MOST_CLASSES = 30
_GOOD_CALIBRATION, _FAIR_CALIBRATION = 0.02, 0.05
_PATTERNS = {"random": "at random", "rectangle": "in one rectangle"}
_NOT_GUESSED = "Hidden values are not guessed: the model is asked without them."
_CAUTION = "These figures are fair only if the model was not trained on this data."


def classifier(joint: Joint, X: Any, y: Any, seed: int) -> Iterator[Section]:
    """Yield the sections on a classifier's accuracy, missing values and calibration."""
    samples, truth = checked_samples(joint, X, y)
    answers = classified(joint, samples, truth)
    yield _accuracy(answers, joint.classes)

    rows = _chosen_rows(len(truth), _MOST_CLASSIFIED, seed)
    classify = partial(classified, joint, samples[rows], truth[rows], seed=seed)
    as_given = Predictions._make(part[rows] for part in answers)
    with already_warned():
        hidden = {
            pattern: {share: classify(share, pattern) if share else as_given for share in SHARES}
            for pattern in list(_PATTERNS)[: len(joint.encoding.cell_shape)]
        }
    yield _degradation(hidden, len(truth))
    yield _calibration({"as given": answers, "half missing": hidden["random"][0.5]})


def _chosen_rows(count: int, most: int, seed: int) -> Mask:
    return np.asarray(np.random.default_rng(seed).permutation(count) < most)


def _accuracy(answers: Predictions, classes: Any) -> Section:
    count, known = len(answers.truth), answers.truth >= 0
    low, high = wilson(answers.correct.sum(), count)
    sizes = np.bincount(answers.truth[known], minlength=len(classes))
    finding = f"It classifies {answers.accuracy:.1%} of these {counted(count, 'sample')} correctly"
    paragraphs = [
        f"{finding} (95% interval: {low:.1%} to {high:.1%}). Always answering "
        f"{quoted(classes[sizes.argmax()])} would get {sizes.max() / count:.1%}. {_CAUTION}"
    ]
    if answers.unknown:
        paragraphs.append(
            f"Labels that the model has never seen count as mistakes: {answers.unknown:,} here."
        )
    right = np.bincount(answers.truth[answers.correct], minlength=len(classes))
    present = np.flatnonzero(sizes)
    hardest = present[np.argsort(right[present] / sizes[present], kind="stable")]
    if len(hardest) > _MOST_CLASSES:
        paragraphs.append(
            f"The table shows the hardest {_MOST_CLASSES} of {len(hardest):,} classes."
        )
    table = [["Class", "Samples", "Correct", "Most often taken for"]]
    for number in hardest[:_MOST_CLASSES]:
        wrong = np.bincount(answers.predicted[(answers.truth == number) & ~answers.correct])
        other = f"{quoted(classes[wrong.argmax()])} ({wrong.max():,})" if len(wrong) else ""
        share = right[number] / sizes[number]
        table.append([str(classes[number]), f"{sizes[number]:,}", f"{share:.1%}", other])
    return Section("How accurate it is", [f"{finding}."], paragraphs, table=table)


def _degradation(hidden: dict[str, dict[float, Predictions]], count: int) -> Section:
    curves = {
        _PATTERNS[pattern]: {share: each.accuracy for share, each in by_share.items()}
        for pattern, by_share in hidden.items()
    }
    scattered = curves["at random"]
    finding = (
        f"With half of the values hidden at random it gets {scattered[0.5]:.1%}, "
        f"and with nine tenths {scattered[0.9]:.1%}."
    )
    paragraphs = [f"{finding} {_NOT_GUESSED}"]
    if block := curves.get("in one rectangle"):
        paragraphs.append(f"With one rectangle over half of each image it gets {block[0.5]:.1%}.")
    if count > _MOST_CLASSIFIED:
        paragraphs.append(f"This is measured on {_MOST_CLASSIFIED:,} of the samples.")
    caption = "Accuracy against the share of the values that is hidden."
    figure = partial(results.missing, curves)
    return Section(
        "As values go missing",
        [finding],
        paragraphs,
        figures={caption: figure},
        table=_table(curves),
    )


def _table(curves: dict[str, Curve]) -> list[list[str]]:
    shares = sorted({share for curve in curves.values() for share in curve})
    return [["Missing", *map(str.capitalize, curves)]] + [
        [
            f"{share:.0%}",
            *(f"{each[share]:.1%}" if share in each else "" for each in curves.values()),
        ]
        for share in shares
    ]


def _calibration(answers: dict[str, Predictions]) -> Section:
    paragraphs, findings = [], []
    for each, opening in zip(answers.values(), ("It", "With half missing, it"), strict=True):
        error, by_chance = each.calibration_error()
        sure = each.confidence.mean()
        if error <= _GOOD_CALIBRATION:
            verdict = "is well calibrated"
        elif error <= 2 * by_chance:
            verdict = "is calibrated as far as so few samples can tell"
        elif abs(sure - each.accuracy) < error / 2:
            verdict = (
                "is fairly well calibrated" if error <= _FAIR_CALIBRATION else "is badly calibrated"
            )
        else:
            fault = "too sure of itself" if sure > each.accuracy else "too cautious"
            verdict = f"is a little {fault}" if error <= _FAIR_CALIBRATION else f"is {fault}"
        findings.append(
            f"{opening} {verdict}: it is {sure:.1%} sure on average, and {each.accuracy:.1%} right."
        )
        paragraphs.append(
            f"{findings[-1]} Over ten bands of confidence the two differ by {100 * error:.1f} "
            f"points, where chance alone would give about {100 * by_chance:.1f}."
        )
    caption = "Larger marks hold more answers. Bars are 95% intervals."
    figure = partial(results.reliability, answers)
    return Section("How well calibrated it is", findings[:1], paragraphs, figures={caption: figure})


def regressor(model: Subject, X: Any, y: Any, seed: int) -> Iterator[Section]:
    """Yield the sections on a regressor's error, missing values and intervals."""
    samples, truth = regressors.checked_rows(model, X, y)
    yield _error(regressors.measured(model, samples, truth))

    rows = _chosen_rows(len(truth), _MOST_REGRESSED, seed)
    predict = partial(regressors.measured, model, samples[rows], truth[rows], seed=seed)
    with already_warned():
        hidden = {share: predict(share) for share in SHARES}
        both = {"as given": 0.0, "half missing": 0.5}
        answers = {name: predict(share, coverages=COVERAGES) for name, share in both.items()}
    yield _rising_error(hidden, len(truth))
    yield _coverage(answers)


def _error(found: Forecasts) -> Section:
    finding = (
        f"Its RMSE on these {counted(len(found.truth), 'sample')} is {found.rmse:.4g}, where "
        f"always answering their mean would give {found.truth.std():.4g}."
    )
    paragraphs = [f"{finding} Its mean log-loss is {found.log_loss.mean():.3f} nats. {_CAUTION}"]
    caption = "Predictions against the truth. Of many samples, only some are drawn."
    figure = partial(regression.against_truth, found, COVERAGE)
    return Section("How accurate it is", [finding], paragraphs, figures={caption: figure})


def _rising_error(hidden: dict[float, Forecasts], count: int) -> Section:
    finding = (
        f"With half of the values hidden at random its RMSE is {hidden[0.5].rmse:.4g}, "
        f"and with nine tenths {hidden[0.9].rmse:.4g}."
    )
    section = Section("As values go missing", [finding], [f"{finding} {_NOT_GUESSED}"])
    if count > _MOST_REGRESSED:
        section.paragraphs.append(f"This is measured on {_MOST_REGRESSED:,} of the samples.")
    curve = {share: each.relative_error for share, each in hidden.items()}
    caption = (
        "The RMSE, as a share of a constant's, against the share of the values that is hidden."
    )
    section.figures[caption] = partial(results.by_share, {"": curve}, "Relative error")
    section.table = [["Missing", "RMSE", "Log-loss", f"In the {COVERAGE:.0%} interval"]] + [
        [f"{share:.0%}", f"{f.rmse:.4g}", f"{f.log_loss.mean():.3f}", f"{f.covered.mean():.1%}"]
        for share, f in hidden.items()
    ]
    return section


def _coverage(answers: dict[str, Forecasts]) -> Section:
    paragraphs = []
    for each, opening in zip(answers.values(), ("Its", "With half missing, its"), strict=True):
        covered = each.covered[:, COVERAGES.index(COVERAGE)]
        low, high = wilson(covered.sum(), len(covered))
        if abs(covered.mean() - COVERAGE) <= _GOOD_CALIBRATION:
            verdict = "are well calibrated"
        elif low <= COVERAGE <= high:
            verdict = "are calibrated as far as so few samples can tell"
        else:
            verdict = "are too narrow" if high < COVERAGE else "are too wide"
        paragraphs.append(
            f"{opening} {COVERAGE:.0%} intervals {verdict}: they hold {covered.mean():.1%} of the "
            "true values."
        )
    caption = "How often intervals hold the truth. Bars show what chance allows, at 95%."
    figures: dict[str, Drawing] = {caption: partial(regression.interval_reliability, answers)}
    return Section("How well calibrated it is", paragraphs[:1], paragraphs, figures=figures)


def density(model: Subject, X: Any, seed: int) -> Iterator[Section]:
    """Yield the sections on how well a density model fills gaps, and knows its own error."""
    if not len(samples := model.schema_.accept(X)):
        raise ValueError("the data has no samples")
    most = max(_MOST_FILLED // math.prod(samples.shape[1:]), 16)
    some = samples[_chosen_rows(len(samples), most, seed)]
    model.schema_.encode(some)  # gives the warnings about this data, once
    with already_warned():
        filled = _filling(model, some, seed)
        errors = fills.miss_rates(model, some, 0.25, seed)
    yield filled

    sentences = [
        f"It expects {stated:.1%} of the categories it fills in to be wrong, and {found:.1%} are."
        if kind == "categories"
        else f"Of the {kind} that it fills in, {1 - found:.1%} are within two of its stated "
        f"standard deviations of the truth; a normal distribution would give {1 - stated:.1%}."
        for kind, (stated, found) in errors.items()
    ]
    if sentences:
        opening = f"A quarter of the values of {counted(len(some), 'sample')} were hidden."
        paragraphs = [" ".join([opening, *sentences])]
        yield Section("How well calibrated it is", sentences, paragraphs)


def _filling(model: Subject, samples: Samples, seed: int) -> Section:
    section = Section("How well it fills gaps")
    section.paragraphs = [
        f"Values of {counted(len(samples), 'sample')} were hidden at random and filled in. The "
        "error is given as a share of what the mean or the commonest value would make, so lower "
        f"is better, and at 100% the model adds nothing. {_CAUTION}"
    ]
    if curves := fills.relative_errors(model, samples, SHARES[1:], seed):
        section.table = _table(curves)
        caption = "The error of the filled values, against that of a constant."
        section.figures[caption] = partial(results.by_share, curves, "Relative error")
    if halves := [f"{kind} with {each[0.5]:.0%}" for kind, each in curves.items() if 0.5 in each]:
        section.summary = [
            f"With half of the values hidden, it fills in {in_prose(halves)} of the error that a "
            "constant guess makes."
        ]
        section.paragraphs += section.summary
    score = model.joint_.log_likelihood(samples).mean()
    section.paragraphs.append(f"The samples' mean log-likelihood is {score:,.2f} nats.")
    if isinstance(model.schema_, ImageEncoding):
        gaps = mask(samples[:8], 0.4, np.random.default_rng(seed), "rectangle")
        caption = "Images with a rectangle hidden, and how the model completes them."
        section.figures[caption] = partial(images.completions, model, gaps, samples[:8], seed=seed)
    return section


def training(model: Subject, seed: int) -> Section | None:
    """Show the training curves, and what a density model of images draws."""
    if not model.history_.step:
        return None
    section = Section("How it was trained")
    section.paragraphs = [
        f"Training took {counted(model.history_.step[-1], 'step')}. The two losses are measured "
        "under different conditions, so compare their trends rather than their heights."
    ]
    section.figures["The loss at each check."] = partial(results.training, model)
    if isinstance(model.schema_, ImageEncoding) and model.schema_.pixel:
        section.figures["New images from the model."] = partial(images.samples, model, seed=seed)
    return section
