"""An analysis that is past a limit refuses before it copies the model."""

import tracemalloc

import pytest
import torch

from convac import (
    Architecture,
    ConvAC,
    ConvACClassifier,
    Geometry,
    coefficient_tensor,
    cp_rank,
    dense_gain,
    entanglement,
    region_entanglement,
    separation_rank,
)
from convac.estimators.joint import Joint
from convac.theory.dense.decomposition import dense_decomposition
from convac.theory.dense.polynomial import expand
from convac.theory.network import outline_of

ANALYSES = {
    "entanglement of a region": lambda model: entanglement(model, "left-right"),
    "entanglement of any part": lambda model: entanglement(model, "checkerboard"),
    "region_entanglement": region_entanglement,
    "coefficient_tensor": coefficient_tensor,
    "dense_decomposition": dense_decomposition,
    "expand": expand,
}


@pytest.mark.parametrize("analysis", ANALYSES)
@pytest.mark.parametrize(("features", "width"), [(2, 4096), (3, 4000)])
def test_a_wide_model_is_refused_before_any_copy(analysis, features, width, monkeypatch):
    with torch.device("meta"):  # sizes with no memory behind them
        model = ConvAC(Architecture(Geometry.square((4, 4)), features, width))
    estimator = ConvACClassifier()
    estimator.joint_ = Joint(None, [model])
    monkeypatch.setattr(ConvAC, "snapshot", lambda _: pytest.fail("the weights were copied"))
    tracemalloc.start()
    try:
        for subject in model, estimator:
            with pytest.raises(ValueError, match="limit"):
                ANALYSES[analysis](subject)
        assert tracemalloc.get_traced_memory()[1] < 10**7
    finally:
        tracemalloc.stop()


def test_the_outline_knows_the_dimensions_of_the_features():
    model = ConvAC(Architecture(Geometry.sequence(2), 4), "categorical", levels=[2, 3])
    assert outline_of(model)[1].leaf_dimensions.tolist() == [2, 3]


@pytest.mark.parametrize("bound", [separation_rank, cp_rank, dense_gain])
@pytest.mark.parametrize("effort", [-1, float("nan"), 1e9])
def test_an_effort_out_of_range_is_refused_even_where_no_search_is_needed(bound, effort):
    part = [[0]] * (bound is separation_rank)
    with pytest.raises(ValueError, match="effort must lie"):
        bound(Architecture(Geometry.sequence(2), widths=1), *part, effort=effort)
