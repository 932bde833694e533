"""Train many cases side by side, and keep each result, so that an interrupted run resumes."""

import itertools
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import joblib
import pandas as pd
import torch

from convac.data.atomic import check_output
from convac.data.blobs import Blobs, make_blobs
from convac.experiments.pooling_runs import (
    CONTESTS,
    NETWORKS,
    Case,
    accuracy,
    quick_network,
    train_and_test,
    trained,
)
from convac.experiments.saving import save_table
from convac.progress import progress

_Accuracies = dict[tuple[Any, ...], tuple[float, ...]]
"""On the training and the test images, by a case's fields and the number of images."""
_COLUMNS = [*Case._fields, "images", "train", "test"]
_logger = logging.getLogger(__name__)


def grid(widths: Sequence[int], settings: str, steps: int) -> list[Case]:
    """Return every network in every contest at each width, the slowest first."""
    cases = [
        Case(network, geometry, task, width, settings, steps, kernel)
        for width, network, (geometry, task, kernel) in itertools.product(
            widths, NETWORKS, CONTESTS
        )
    ]
    return sorted(cases, key=lambda case: -case.width * case.kernel)


def run_cases(cases: Sequence[Case], images: int, record: Path) -> pd.DataFrame:
    """Return each case's train and test accuracy in percent. A sixth of the images is the test.

    The CSV file `record` gains a row after each run, and cases that it holds are not run again.
    """
    check_output(record)
    rows = _recorded(record)
    pending = [case for case in cases if (*case, images) not in rows]
    if done := len(cases) - len(pending):
        _logger.info("%d of the %d runs are already in %s.", done, len(cases), record)
    if pending:
        blobs = make_blobs(images)
        accuracy(quick_network("square", 2), *blobs[:5].task("symmetry"))  # compile only once
        # A step is too short to share between cores, so each core takes runs of its own.
        workers = min(torch.get_num_threads(), len(pending))
        with (
            joblib.parallel_config("loky", inner_max_num_threads=1),
            progress("Training", len(cases)) as show,
        ):
            parallel = joblib.Parallel(workers, return_as="generator_unordered", batch_size=1)
            for case, scores in parallel(joblib.delayed(_run)(case, blobs) for case in pending):
                rows[*case, images] = scores
                save_table(_table(rows), record)
                show(done := done + 1)
    return _table({(*case, images): rows[*case, images] for case in cases})


def _run(case: Case, blobs: Blobs) -> tuple[Case, tuple[float, ...]]:
    parts = train_and_test(blobs)
    model = trained(case, parts[0])
    return case, tuple(round(100 * accuracy(model, *part.task(case.task)), 3) for part in parts)


def _table(rows: _Accuracies) -> pd.DataFrame:
    return pd.DataFrame([(*key, *scores) for key, scores in rows.items()], columns=_COLUMNS)


def _recorded(record: Path) -> _Accuracies:
    if not record.exists():
        return {}
    try:
        table = pd.read_csv(record, dtype={"train": float, "test": float})
        table = table.assign(kernel=table.get("kernel", 1))[_COLUMNS].dropna()
    except (KeyError, ValueError):
        raise ValueError(
            f"'{record}' does not hold the runs of this experiment. Move it, or use another folder"
        ) from None
    return {row[:-2]: row[-2:] for row in table.itertuples(index=False, name=None)}
