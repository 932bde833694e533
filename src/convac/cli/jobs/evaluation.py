"""How well a model does on labelled data as values go missing."""

import logging
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from convac.cli.jobs.fitted import Fitted, input_for, is_classifier, require, source_of
from convac.cli.jobs.tracking import tracked
from convac.data.files.arrays import Array
from convac.data.files.labels import UNKNOWN, UNLABELLED, class_numbers
from convac.data.files.model_inputs import Batch, Request
from convac.data.files.opening import listed
from convac.data.masking import mask

_log = logging.getLogger(__name__)


def evaluate_file(
    model: Fitted, request: Request, shares: Sequence[float], pattern: str, seed: int
) -> dict[str, Any]:
    """Evaluate a model on a file; `evaluate` describes the result."""
    if not is_classifier(model) and (request.labels or request.target):
        raise ValueError("This is a density model, which uses no labels. Leave them out.")
    opened = input_for(model, request, labelled=is_classifier(model))
    if is_classifier(model) and not opened.labelled:
        target = source_of(model).target
        usual = f" in {listed(target, most=2)}" if target and opened.table else ""
        raise ValueError(
            f"'{request.path}' has no labels{usual}. Give them with --target or --labels."
        )
    with tracked(opened, "Evaluating") as opened:
        return evaluate(model, opened.batches, shares, pattern, seed)


def evaluate(
    model: Fitted,
    batches: Iterable[Batch],
    shares: Sequence[float],
    pattern: str = "random",
    seed: int = 0,
) -> dict[str, Any]:
    """Hide each share of the values in turn, and return each measure's mean by share.

    A classifier's measures are "accuracy" and "log_loss", a density model's "log_likelihood".
    Rows without a label are left out. A label that the model has never seen counts as a mistake,
    and has no log-loss.
    """
    # All shares draw the same numbers, so that one's result does not depend on the others.
    generators = {float(share): np.random.default_rng(seed) for share in shares}
    sums: dict[str, dict[float, Array]] = {}
    tally: Counter[str] = Counter()
    unknown: dict[object, None] = {}
    for batch in batches:
        X, truth = batch.X, None
        if batch.labels is not None:
            truth = class_numbers(batch.labels, model.classes_)
            unknown.update(dict.fromkeys(batch.labels[truth == UNKNOWN][: 100 - len(unknown)]))
            tally.update(unlabelled=(truth == UNLABELLED).sum(), unknown=(truth == UNKNOWN).sum())
            X, truth = X[truth != UNLABELLED], truth[truth != UNLABELLED]
        tally["rows"] += len(X)
        for share, rng in generators.items() if len(X) else ():
            for name, values in _measures(model, mask(X, share, rng, pattern), truth).items():
                totals = sums.setdefault(name, {}).setdefault(share, np.zeros(2))
                totals += values.sum(), len(values)
    _report(tally, list(unknown), model)
    means = {
        name: {str(share): float(total / count) for share, (total, count) in by_share.items()}
        for name, by_share in sums.items()
    }
    return means | {name: int(count) for name, count in sorted(tally.items())}


def _measures(model: Fitted, X: pd.DataFrame | Array, truth: Array | None) -> dict[str, Array]:
    if truth is None:
        require(model, "score_samples", "score samples")
        return {"log_likelihood": model.score_samples(X)}
    known = np.flatnonzero(truth != UNKNOWN)
    log_chances = model.predict_log_proba(X)
    correct = log_chances.argmax(axis=1) == truth
    return {"accuracy": correct, "log_loss": -log_chances[known, truth[known]]}


def _report(tally: Counter[str], unknown: list[object], model: Fitted) -> None:
    if not tally["rows"]:
        raise ValueError("No row has a label. Give the labels with --target or --labels.")
    if tally["unknown"] == tally["rows"]:
        raise ValueError(
            f"The labels, such as {listed(unknown, most=3)}, are none of the model's classes: "
            f"{listed(model.classes_.tolist())}."
        )
    if tally["unlabelled"]:
        _log.info(f"Rows without a label, left out: {tally['unlabelled']:,}.")
    if tally["unknown"]:
        _log.info(
            f"Rows whose label the model has never seen, counted as mistakes: "
            f"{tally['unknown']:,} ({listed(unknown, most=3)})."
        )
