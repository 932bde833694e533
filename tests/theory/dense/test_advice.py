import itertools
import json

import numpy as np
import pytest
from typer.testing import CliRunner

from convac import Architecture, Geometry, advise, separation_rank
from convac.cli.app import app
from tests.theory.oracle import true_rank


@pytest.mark.parametrize(("part", "budget"), [([0, 2], 36), ([0, 1], 60), ([0, 1], 100), ([1], 50)])
def test_the_advice_is_the_best_of_all_small_networks(part, budget):
    everything = [
        Architecture(Geometry.sequence(4), 3, widths, growth=growth)
        for widths in itertools.product(range(1, 10), repeat=2)
        for growth in range(3)
    ]
    ranks = {each: true_rank(each, part) for each in everything if each.parameter_count <= budget}
    advice = advise(4, budget, part, features=3, geometries="sequence")
    assert ranks[advice.best] == max(ranks.values())
    assert advice.sentence.startswith("Connect densely" if advice.best.growth else "Widen")
    for candidate in advice.candidates:
        rank = candidate.ranks["partition 1"]
        assert rank.lower <= ranks[candidate.architecture] <= rank.upper


def test_the_answer_depends_on_the_partition():
    local = advise((8, 8), 5000, "checkerboard", features=8, geometries="square")
    assert local.sentence.startswith("Connect densely")
    distant = advise((32, 32), 10**6, "left-right", geometries="square")
    assert distant.sentence.startswith("Widen")
    assert advise((8, 8), 5000, "left-right").best.geometry.name == "mirror"


def test_outputs_stay_independent():
    advice = advise((4, 4), 3000, "checkerboard", outputs=10, geometries="square")
    assert all(each.architecture.widths[-1] >= 10 for each in advice.candidates)


def test_partitions_may_be_masks_with_labels():
    mask = np.eye(4, dtype=bool)
    advice = advise((4, 4), 300, {"diagonal": mask}, geometries=[Geometry.chain((4, 4))])
    assert list(advice.candidates[0].ranks) == ["diagonal"]
    assert "no candidate with skips" in advice.sentence


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"budget": 10}, "too small: the least network has 33"),
        ({"partitions": []}, "at least one partition"),
        ({"partitions": "diagonal"}, "the names are"),
        ({"geometries": Geometry.square(16)}, "does not have the shape"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ValueError, match=message):
        advise((4, 4), **{"budget": 1000} | options)


def test_the_command():
    command = "advise --shape 4x4 --budget 500 --partition left-right --partition 0-3"
    arguments = command.split()
    expected = advise((4, 4), 500, ["left-right", [0, 1, 2, 3]])
    assert CliRunner().invoke(app, arguments).stdout.splitlines()[0].split()[-1] == "0-3"
    described = json.loads(CliRunner().invoke(app, [*arguments, "--json"]).stdout)
    assert Architecture.from_dict(described["candidates"][0]["architecture"]) == expected.best


def test_a_chain_gets_the_least_single_width_that_reaches_its_best_rank():
    (found,) = advise(32, 10**4, "interleaved", geometries="chain").candidates
    (width,) = set(found.architecture.widths)
    narrower = found.architecture.replace(widths=width - 1)
    assert found.parameters <= 10**4
    assert separation_rank(narrower, "interleaved").upper < found.ranks["interleaved"].lower
