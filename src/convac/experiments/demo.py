"""The demo: digits with pixels missing, two pooling geometries, and a report."""

import logging
import shlex
import shutil
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
from sklearn.datasets import load_digits
from sklearn.impute import SimpleImputer
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

from convac.data.atomic import check_output, replacing
from convac.data.blobs import SIDE, TASKS, make_blobs
from convac.data.files.arrays import Array
from convac.data.masking import mask
from convac.estimators.classifier import ConvACClassifier
from convac.experiments import pooling_runs
from convac.experiments.pooling_ranks import PARTITIONS, task_partition
from convac.progress import progress
from convac.report.page import write_report
from convac.report.results import SHARES, Curve
from convac.storage.model_file import save
from convac.theory.ranks.separation import generic_rank

_BLOBS, _TEST_BLOBS, _STEPS = 15_000, 3000, 1000
_logger = logging.getLogger(__name__)


class Digits(NamedTuple):
    """A trained classifier, its test data, and its accuracy beside a usual baseline's."""

    classifier: ConvACClassifier
    images: Array
    labels: Array
    accuracies: dict[str, Curve]


def run(out: Path) -> None:
    """Print both results, and write a model, its test data and its report into the folder `out`."""
    out.mkdir(parents=True, exist_ok=True)
    model, data, report = out / "digits.safetensors", out / "digits-test.npz", out / "report.html"
    for path in (model, data, report):
        check_output(path)

    classifier, images, labels, accuracies = classify_digits()
    print(f"\nAccuracy on {len(labels)} test digits, as pixels go missing at random\n")
    print("  missing", *(f"   {name}" for name in accuracies))
    for share in SHARES:
        cells = (f"{curve[share]:{len(name) + 3}.1%}" for name, curve in accuracies.items())
        print(f"  {share:7.0%}", *cells)
    print(flush=True)
    _compare_geometries()

    save(classifier, model)
    with replacing(data) as scratch:
        np.savez_compressed(scratch, images=images, labels=labels)
    write_report(classifier, report, images, labels, title="A classifier of handwritten digits")
    print(f"\nThe digits model: {model}\nIts test data:    {data}")
    print(f"Its report:       {report.resolve()}")
    command = shlex.join([_program(), "explore", str(model), str(data)])
    print(f"\nTo rub out pixels and paint partitions in your browser:\n\n  {command}")


def _program() -> str:
    """Return a way to start this command that works with no environment activated, too."""
    is_script = Path(sys.argv[0]).stem == "convac"
    return sys.argv[0] if is_script and not shutil.which("convac") else "convac"


def classify_digits() -> Digits:
    """Train with defaults on three quarters of scikit-learn's digits, and test on the rest."""
    digits = load_digits()
    X, images, y, labels = train_test_split(
        digits.images, digits.target, stratify=digits.target, random_state=0
    )
    _logger.info("Training a classifier on %s handwritten digits.", f"{len(X):,}")
    classifier = ConvACClassifier(random_state=0).fit(X, y)
    peer = make_pipeline(SimpleImputer(), SVC()).fit(X.reshape(len(X), -1), y)
    hidden = {
        share: np.reshape(mask(images, share, np.random.default_rng(0)), (len(images), -1))
        for share in SHARES
    }
    accuracies = {
        name: {share: each.score(flat, labels) for share, flat in hidden.items()}
        for name, each in {"ConvAC": classifier, "SVM with mean filling": peer}.items()
    }
    return Digits(classifier, images, labels, accuracies)


def _compare_geometries() -> None:
    _logger.info("Training square and mirror pooling on two tasks.")
    blobs = make_blobs(_BLOBS)
    training, test = blobs[:-_TEST_BLOBS], blobs[-_TEST_BLOBS:]
    rows: dict[str, list[str]] = {geometry: [] for geometry in pooling_runs.GEOMETRIES}
    with progress("Training", len(rows) * len(TASKS)) as show:
        for number, (geometry, row) in enumerate(rows.items()):
            for task in TASKS:
                case = pooling_runs.Case("ConvAC", geometry, task, settings="quick", steps=_STEPS)
                model = pooling_runs.trained(case, training)
                row.append(f"{pooling_runs.accuracy(model, *test.task(task)):.1%}")
                show(number * len(TASKS) + len(row))
            row += [str(generic_rank(model, task_partition(task, SIDE))) for task in TASKS]
    print("\nThe pooling geometry decides what a network can learn about 32 x 32 blobs\n")
    print(f"  {'':8}{'test accuracy':>24}{'highest rank across':>28}")
    for name, (closed, symmetric, near, far) in {
        "": [*TASKS, *PARTITIONS.values()],
        **rows,
    }.items():
        print(f"  {name:8}{closed:>12}{symmetric:>12}{near:>15}{far:>13}")
    print(
        "\n  Neighbouring pixels tell whether a blob is closed, and its left and right halves"
        "\n  whether it is symmetric. The ranks say, before training, which geometry will win.",
        flush=True,
    )
