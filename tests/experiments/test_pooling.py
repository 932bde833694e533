"""The pooling experiment: its result, its ranks, and its record of finished runs."""

import itertools

import numpy as np
import pandas as pd
import pytest
import torch

from convac import Architecture, Geometry, make_blobs, separation_rank
from convac.experiments import pooling_grid
from convac.experiments.pooling_grid import grid, run_cases
from convac.experiments.pooling_ranks import blend_gain, patchwork, task_ranks
from convac.experiments.pooling_runs import Case, accuracy, trained
from convac.structure.hybrids import hybrids


@pytest.mark.parametrize(
    ("task", "better", "worse"),
    [("closedness", "square", "mirror"), ("symmetry", "mirror", "square")],
)
def test_each_geometry_wins_its_task(task, better, worse):
    blobs = make_blobs(6000)
    models = (
        trained(Case("ConvAC", g, task, 16, "quick", 500), blobs[:4000]) for g in (better, worse)
    )
    high, low = (accuracy(model, *blobs[4000:].task(task)) for model in models)
    assert high > max(0.92, low + 0.05)


def test_ranks_follow_the_closed_forms():
    ranks = task_ranks([2, 16])
    assert (ranks.query("kernel == 3")["log10_lower"] > np.log10(2**32)).all()
    for row in ranks.query("kernel == 1").itertuples():
        suits = (row.task == "closedness") == (row.geometry == "square")
        expected = 256 * np.log10(min(row.width, 3)) if suits else np.log10(row.width)
        assert (row.log10_lower, row.log10_upper) == pytest.approx((expected, expected))


def test_the_blend_matches_every_hybrid():
    gain = blend_gain(16, samples=5)
    assert (gain["hybrids"], gain["matched_by_blend"], gain["full_rank_in_blend"]) == (8, 8, 5)
    assert gain["matched_by_square_and_mirror"] == 2


def test_a_tree_has_full_rank_on_one_patchwork_and_the_blend_on_all():
    blend = Architecture(Geometry.named("square+mirror", (8, 8)), widths=4)
    masks = [patchwork(np.reshape(c, (2, 2))) for c in itertools.product([False, True], repeat=4)]
    assert len({mask.tobytes() for mask in masks}) == 16
    assert {separation_rank(blend, mask, effort=0).lower for mask in masks} == {2**32}
    for hybrid in hybrids(blend.geometry):
        tree = blend.replace(geometry=hybrid.geometry)
        assert sum(separation_rank(tree, mask, effort=0).upper == 2**32 for mask in masks) == 1


def test_an_interrupted_grid_resumes(tmp_path, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)
    cases, record, started = grid([4], "authors", 5)[::2], tmp_path / "runs.csv", []

    def interrupted_once(case, blobs):
        started.append(case)
        if len(started) == 3:
            raise KeyboardInterrupt
        return trained(case, blobs)

    monkeypatch.setattr(pooling_grid, "trained", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        run_cases(cases, 300, record)
    resumed = run_cases(cases, 300, record)
    assert started == cases[:3] + cases[2:]
    pd.testing.assert_frame_equal(resumed, run_cases(cases, 300, tmp_path / "fresh.csv"))
    run_cases(cases[:1], 200, record)
    assert len(pd.read_csv(record)) == len(cases) + 1


def test_workers_give_the_same_results(tmp_path, monkeypatch):
    cases, tables = grid([8], "quick", 20)[:2], []
    for workers in 1, 2:
        monkeypatch.setattr(torch, "get_num_threads", lambda count=workers: count)
        tables.append(run_cases(cases, 300, tmp_path / f"{workers}.csv"))
    pd.testing.assert_frame_equal(*tables, check_exact=True)


def test_runs_that_name_no_kernel_had_one_of_1(tmp_path):
    header = "network,geometry,task,width,settings,steps,images,train,test"
    (record := tmp_path / "runs.csv").write_text(
        f"{header}\nConvAC,square,symmetry,2,quick,1,60,7,8"
    )
    assert (
        run_cases([Case("ConvAC", "square", "symmetry", 2, "quick", 1)], 60, record)["test"][0] == 8
    )


def test_another_file_is_left_alone(tmp_path):
    (record := tmp_path / "runs.csv").write_text("mine\n1\n")
    with pytest.raises(ValueError, match="does not hold the runs"):
        run_cases(grid([2], "quick", 1), 60, record)
    assert record.read_text() == "mine\n1\n"
