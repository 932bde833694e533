"""The module under torch.compile."""

import copy
import math

import pytest
import torch

from convac import Architecture, ConvAC, Geometry

GEOMETRY = Geometry.square((2, 3))
MODELS = {
    "gaussian": lambda: ConvAC(Architecture(GEOMETRY, 3, 4, 2)),
    "categorical": lambda: ConvAC(Architecture(GEOMETRY, 3, 4, 2), "categorical", levels=3),
    "laplace, in float64": lambda: ConvAC(Architecture(GEOMETRY, 3, 4, 2), "laplace").double(),
    "rectifier": lambda: ConvAC(Architecture(GEOMETRY, 3, 4, 2, activation="relu", pool="max")),
}


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()
    torch.manual_seed(0)


def inputs(model, batch):
    x = torch.randint(3, (batch, 2, 3)).to(model.weight)
    return x.where(torch.rand(x.shape) < 0.8, math.nan) if model.plan.multiplies else x


@pytest.mark.parametrize(
    ("name", "backend"), [("gaussian", "inductor"), *((name, "aot_eager") for name in MODELS)]
)
def test_one_graph_gives_the_same_scores_gradients_and_refusals(name, backend):
    model = MODELS[name]()
    compiled = torch.compile(model, fullgraph=True, dynamic=True, backend=backend)
    for batch in 5, 9:
        x = inputs(model, batch)
        found, expected = compiled(x), model(x)
        torch.testing.assert_close(found, expected)
        gradients = (
            torch.autograd.grad(each.square().sum(), model.parameters())
            for each in (found, expected)
        )
        torch.testing.assert_close(*gradients)
    x[1, 0, 1] = math.inf
    with pytest.raises(ValueError, match="patch 1 holds inf"):
        compiled(x)


def test_a_copy_runs_on_its_own_engine():
    original = MODELS["gaussian"]()
    model, x = copy.deepcopy(original), inputs(original, 4)
    expected = original(x)
    del original
    with torch.no_grad():
        torch.testing.assert_close(
            torch.compile(model, fullgraph=True, backend="eager")(x), expected
        )
    assert model.engine.fused_samples == 4


def test_torch_export_is_refused_with_the_remedy():
    model = MODELS["gaussian"]()
    with pytest.raises(ValueError, match="export_onnx"):
        torch.export.export(model, (inputs(model, 4),))


def test_models_of_one_shape_share_a_graph_but_not_an_engine():
    graphs = []

    def backend(graph, _):
        graphs.append(graph)
        return graph

    for number in range(10):
        geometry = Geometry.named("mirror" if number % 2 else "square", (4, 4))
        model, x = ConvAC(Architecture(geometry, 3, 4, 2)), torch.randn(5, 4, 4)
        found = torch.compile(model, fullgraph=True, backend=backend)(x)
        assert model.engine.fused_samples == 5
        torch.testing.assert_close(found, model(x))
    assert len(graphs) == 1


@pytest.mark.parametrize("name", ["scores", "gradients"])
def test_operators_that_synchronise_stay_out_of_cuda_graphs(name):
    assert torch.Tag.cudagraph_unsafe in getattr(torch.ops.convac, name).default.tags
