"""The demo: digits with pixels missing, two pooling geometries, and a report."""

import logging
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits
from sklearn.impute import SimpleImputer
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

from convac.data.atomic import check_output, replacing
from convac.data.blobs import TASKS, make_blobs
from convac.data.masking import mask
from convac.estimators.classifier import ConvACClassifier
from convac.estimators.model_file import save
from convac.experiments import pooling_runs
from convac.progress import progress
from convac.report.page import write_report
from convac.report.results import SHARES
from convac.theory.separation import separation_rank

_BLOBS, _TEST_BLOBS, _STEPS = 15_000, 3000, 1000
_PARTITIONS = ("checkerboard", "left-right")
_logger = logging.getLogger(__name__)


def run(out: Path) -> None:
    """Print both results, and write a model, its test data and its report into the folder `out`."""
    out.mkdir(parents=True, exist_ok=True)
    model, data, report = (
        out / name for name in ("digits.safetensors", "digits-test.npz", "report.html")
    )
    for path in (model, data, report):
        check_output(path)

    digits = load_digits()
    X, X_test, y, y_test = train_test_split(
        digits.images, digits.target, stratify=digits.target, random_state=0
    )
    _logger.info("Training a classifier on %s handwritten digits.", f"{len(X):,}")
    classifier = ConvACClassifier(random_state=0).fit(X, y)
    peer = make_pipeline(SimpleImputer(), SVC()).fit(X.reshape(len(X), -1), y)
    print(f"\nAccuracy on {len(y_test)} test digits, as pixels go missing at random\n")
    print(f"  {'missing':>8}{'ConvAC':>9}{'SVM, gaps filled with the mean':>33}")
    for share in SHARES:
        hidden = np.asarray(mask(X_test, share, np.random.default_rng(0)))
        own, other = classifier.score(hidden, y_test), peer.score(hidden.reshape(-1, 64), y_test)
        print(f"  {share:8.0%}{own:9.1%}{other:33.1%}", flush=True)
    print()
    _compare_geometries()

    save(classifier, model)
    with replacing(data) as scratch:
        np.savez_compressed(scratch, images=X_test, labels=y_test)
    write_report(classifier, report, X_test, y_test, title="A classifier of handwritten digits")
    print(f"\nThe digits model: {model}\nIts test data:    {data}")
    print(f"Its report:       {report.resolve()}")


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
            row += [str(separation_rank(model, part)) for part in _PARTITIONS]
    print("\nThe pooling geometry decides what a network can learn, here of 32 x 32 blobs\n")
    print(f"  {'':8}{'test accuracy':>24}{'separation rank':>28}")
    for name, (closed, symmetric, near, far) in {"": [*TASKS, *_PARTITIONS], **rows}.items():
        print(f"  {name:8}{closed:>12}{symmetric:>12}{near:>15}{far:>13}")
    print(
        "\n  Closedness is told by neighbouring pixels, which a checkerboard separates;"
        "\n  symmetry by the left and right halves. Each task needs a high rank across its own.",
        flush=True,
    )
