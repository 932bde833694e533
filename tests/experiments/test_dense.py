import pandas as pd
import pytest

from convac.experiments import dense
from convac.experiments.pooling_runs import authors_architecture


@pytest.mark.parametrize("width", [4, 8, 16])
@pytest.mark.parametrize("growth", [0, 1, 2])
def test_networks_are_compared_at_equal_parameters(width, growth):
    standard = authors_architecture("ConvAC", "square", width)
    network = dense.matched(standard, growth)
    assert 0.85 * standard.parameter_count < network.parameter_count <= standard.parameter_count
    assert growth or network == standard


def test_a_quick_run_learns_and_reports(tmp_path, capsys):
    dense.run(tmp_path, quick=True)
    assert "Theorem 5.3                   DIFFERS" in capsys.readouterr().out
    runs = pd.read_csv(tmp_path / "dense-runs.csv")
    assert set(runs.groupby(["task", "budget", "growth"])["seed"].nunique()) == {3}
    assert runs[runs["task"] == "closedness"].groupby("growth")["accuracy"].max().min() > 70
    assert (tmp_path / "dense.png").read_bytes().startswith(b"\x89PNG")
