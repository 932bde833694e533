"""`convac reproduce`."""

import torch
from PIL import Image

from convac.experiments import dense, pooling
from convac.experiments.pooling_grid import grid


def test_pooling_prints_tables_writes_files_and_resumes(run, tmp_path, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)
    monkeypatch.setattr(pooling, "_QUICK", (grid((2, 4), "quick", 2), 120, (8,)))
    folder = tmp_path / "new" / "folder"
    first = run("reproduce", "pooling", "--quick", "--out", folder)
    assert first.code == 0
    assert first.out.count("ReLU-average") == 2
    assert "not the authors'" in first.out
    assert "1.39e122" in first.out
    with Image.open(folder / "pooling-quick.png") as picture:
        assert picture.width > 1000
    again = run("reproduce", "pooling", "--quick", "--out", folder)
    assert again.out == first.out
    assert "30 of the 30 runs are already in" in again.err


def test_dense_gets_the_options(run, tmp_path, monkeypatch):
    calls = []
    monkeypatch.setattr(dense, "run", lambda *given: calls.append(given))
    assert run("reproduce", "dense", "--out", tmp_path).code == 0
    assert calls == [(tmp_path, False)]


def test_mistakes(run, tmp_path):
    (tmp_path / "file").touch()
    refused = run("reproduce", "pooling", "--out", tmp_path / "file")
    assert refused.code == 1
    assert "it is a file" in refused.err
    unknown = run("reproduce", "sparse")
    assert unknown.code == 2
    assert "'pooling', 'dense'" in unknown.err
