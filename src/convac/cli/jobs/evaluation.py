"""How well a model does on a file as values go missing."""

import logging
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from convac.aliases import Floats
from convac.cli.jobs.fitted import labelled_input_for
from convac.cli.jobs.tracking import tracked
from convac.data.files.labels import UNKNOWN
from convac.data.files.model_inputs import Request
from convac.estimators import evaluation
from convac.estimators.base import Estimator

_log = logging.getLogger(__name__)


def evaluate_file(
    model: Estimator, request: Request, shares: Sequence[float], pattern: str, seed: int
) -> dict[str, Any]:
    """Hide each share of the values in turn, and return each measure's mean by share.

    A classifier's measures are "accuracy" and "log_loss", a density model's "log_likelihood".
    Rows without a label are left out. A label that the model has never seen counts as a mistake,
    and has no log-loss.
    """
    # All shares draw the same numbers, so that one's result does not depend on the others.
    joint, generators = model.joint_, {share: np.random.default_rng(seed) for share in shares}
    sums: dict[str, dict[float, Floats]] = defaultdict(lambda: defaultdict(lambda: np.zeros(2)))
    tally, labels = Counter[str](), None
    with tracked(labelled_input_for(model, request), "Evaluating") as opened:
        for batch in opened.batches:
            X, truth, labels = batch.X, None, batch.labels
            if labels is not None:
                X, truth = evaluation.labelled(joint, X, labels)
                tally.update(unlabelled=len(labels) - len(X), unknown=(truth == UNKNOWN).sum())
            tally["rows"] += len(X)
            for share, rng in generators.items() if len(X) else ():
                if truth is None:
                    hidden = evaluation.hidden_in(joint, X, share, rng, pattern)
                    measures = {"log_likelihood": joint.log_likelihood(X, hidden)}
                else:
                    answers = evaluation.predictions(joint, X, truth, share, pattern, rng)
                    measures = {
                        "accuracy": answers.correct.astype(float),
                        "log_loss": answers.log_loss,
                    }
                for name, values in measures.items():
                    sums[name][share] += np.nansum(values), (values == values).sum()
    if tally["unknown"] == tally["rows"]:
        raise evaluation.no_known_label(joint, labels)
    if tally["unlabelled"]:
        _log.info(f"Rows without a label, left out: {tally['unlabelled']:,}.")
    if tally["unknown"]:
        _log.info(
            f"Rows whose label the model has never seen, counted as mistakes: {tally['unknown']:,}."
        )
    means = {
        name: {str(share): float(total / count) for share, (total, count) in by_share.items()}
        for name, by_share in sums.items()
    }
    return means | {name: int(count) for name, count in sorted(tally.items())}
