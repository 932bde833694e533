"""Term counts and expansions, against SymPy's expansion of the network written out in full."""

import math
from collections import Counter

import numpy as np
import pytest
import sympy
import torch

from convac import Architecture, ConvAC, Geometry, coefficient_tensor
from convac.model.conversions import top_degree
from convac.theory.dense.polynomial import expand, term_counts


def symbolic_counts(length, window, features, skips):
    """Expand a network of width 2, whose convolution t also reads each s of (s, t) in skips."""
    ring, *variables = sympy.ring([f"x{i}" for i in range(length * features)], sympy.ZZ)
    random = np.random.default_rng(0)

    def convolve(region, target):
        sources = [source for source in region if source == target - 1 or (source, target) in skips]
        channels = [channel for source in sources for channel in region[source]]
        return sum((int(random.integers(1, 99)) * channel for channel in channels), ring.zero)

    regions = [{-1: variables[i * features : (i + 1) * features]} for i in range(length)]
    level = 0
    while len(regions) > 1:
        pooled = []
        for start in range(0, len(regions), window):
            children = regions[start : start + window]
            sums = {
                source: [sum(same) for same in zip(*(c[source] for c in children), strict=True)]
                for source in children[0]
            }
            products = [np.prod([convolve(c, level) for c in children]) for _ in range(2)]
            pooled.append(sums | {level: products})
        regions, level = pooled, level + 1
    return dict(Counter(map(sum, convolve(regions[0], level).monoms())))


@pytest.mark.parametrize(
    ("length", "window", "features", "skips"),
    [
        (4, 2, 3, [(-1, 1), (0, 2)]),
        (8, 2, 2, [(0, 2)]),
        (8, 2, 2, [(-1, 3)]),
        (8, 2, 1, [(-1, 1), (-1, 2), (0, 2), (0, 3), (1, 3)]),
        (5, 2, 2, [(-1, 2), (1, 3)]),
        (7, 3, 2, [(0, 2)]),
        (11, 2, 1, [(-1, 2), (0, 3), (2, 4)]),
    ],
)
def test_counts_match_symbolic_expansion(length, window, features, skips):
    geometry = Geometry.sequence(length, window)
    architecture = Architecture(geometry, features, 2, skips=skips, skip_pool="average")
    assert term_counts(architecture) == symbolic_counts(length, window, features, skips)


def make(geometry, **options):
    architecture = Architecture(geometry, widths=2, outputs=2, skip_pool="average", **options)
    model = ConvAC(architecture, torch.nn.Identity(), "signed", channels=2).double()
    model.weight.data.normal_(generator=torch.Generator().manual_seed(0))
    return model


@pytest.mark.parametrize("geometry", [Geometry.sequence(6), Geometry.mirror((3, 3))], ids=repr)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"growth": 2, "sharing": "full"},
        {"growth": 1, "skip_merge": "add"},
        {"skips": [(-1, 1), (0, 4)], "block_size": 2},
    ],
    ids=str,
)
def test_the_expansion_is_the_model(geometry, options):
    model = make(geometry, **options)
    polynomial = expand(model, output=1)
    x = np.random.default_rng(0).normal(size=(geometry.patch_count, 2))

    def at_x(coefficients):
        for features in x:
            coefficients = np.tensordot([*features, 1], coefficients, 1)
        return coefficients

    def value(of):
        sign, logs = of.slog(x.reshape(1, -1))
        return (sign * logs.exp())[0, 1].item()

    top = top_degree(model)
    assert at_x(polynomial.coefficients) == pytest.approx(value(model))
    assert at_x(polynomial.rest.coefficients) == pytest.approx(value(model) - value(top), abs=1e-9)
    np.testing.assert_allclose(polynomial.top, coefficient_tensor(top, 1), atol=1e-9)
    assert polynomial.term_counts == term_counts(model)


def test_pairs_with_every_skip_make_every_term():
    counts = term_counts(Architecture.from_decay(10, 4, growth=10, skip_pool="average"))
    assert counts == {degree: math.comb(1024, degree) * 2**degree for degree in range(1, 1025)}


def test_refusals():
    blend = Geometry.blend(Geometry.square(4), Geometry.mirror(4))
    with pytest.raises(ValueError, match="needs one tree"):
        term_counts(Architecture(blend, growth=1, skip_pool="average"))
    with pytest.raises(ValueError, match="skip_pool='max'"):
        term_counts(Architecture.from_decay(2, 1, growth=1, skip_pool="max"))
    with pytest.raises(ValueError, match=r"3\^64 coefficients are past the limit"):
        expand(make(Geometry.sequence(64)))
