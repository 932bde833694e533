"""With a kernel wider than 1, or outside its scope, the theory is right or refuses."""

import json
from fractions import Fraction

import pytest
from matplotlib import pyplot

import convac
from convac import Architecture, ConvAC, Geometry, plot
from convac.model.conversions import collapse_blocks, to_standard, top_degree
from convac.theory.correlation.extremes import most_entangled
from convac.theory.dense import averaged, equivalence, gain
from convac.theory.dense.decomposition import dense_decomposition
from convac.theory.dense.measured import measured_rank
from convac.theory.dense.polynomial import expand, term_counts
from convac.theory.dense.printed import printed_values

NETWORK = Architecture(Geometry.square((2, 4)), 2, 2, sharing="full", kernel=3)
DENSE = NETWORK.replace(growth=1, block_size=2)

OF_MODELS = {
    "cp_rank": convac.cp_rank,
    "coefficient_tensor": convac.coefficient_tensor,
    "entanglement": lambda model: convac.entanglement(model, "left-right"),
    "region_entanglement": convac.region_entanglement,
    "mutual_information": lambda model: convac.mutual_information(model, "left-right"),
    "region_mutual_information": convac.region_mutual_information,
    "dense_gain": convac.dense_gain,
    "dense_decomposition": dense_decomposition,
    "expand": expand,
    "term_counts": term_counts,
    "to_standard": to_standard,
    "collapse_blocks": collapse_blocks,
    "top_degree": top_degree,
    "to_einsum": convac.to_einsum,
    "to_quimb": convac.to_quimb,
    "truncate": lambda model: convac.truncate(model, widths=1),
    "plot.dense_gain": plot.dense_gain,
    "plot.entanglement": plot.entanglement,
    "plot.mutual_information": plot.mutual_information,
}
OF_ARCHITECTURES = {
    "most_entangled": lambda network: most_entangled(network, "left-right"),
    "standard_architecture": equivalence.standard_architecture,
    "useful_widths": lambda network: equivalence.useful_widths(network, network.widths),
    "widened": lambda network: gain.widened(network, 2),
    "parameter_ratio": lambda network: gain.parameter_ratio(network, 2),
    "printed_values": lambda network: printed_values(network, Fraction(2)),
    "widths_with_constant": averaged.widths_with_constant,
}


@pytest.fixture(autouse=True)
def closed_figures():
    yield
    pyplot.close("all")


@pytest.mark.parametrize("name", [*OF_MODELS, *OF_ARCHITECTURES])
def test_what_needs_a_decomposable_network_refuses(name):
    subject = ConvAC(DENSE, "one-hot") if name in OF_MODELS else DENSE
    reason = "not a probability density" if "mutual_information" in name else "kernel=1"
    with pytest.raises(ValueError, match=reason):
        (OF_MODELS | OF_ARCHITECTURES)[name](subject)


@pytest.mark.parametrize("name", sorted(OF_ARCHITECTURES.keys() - {"standard_architecture"}))
@pytest.mark.parametrize("pool", ["max", "average"])
def test_what_needs_products_refuses_a_rectifier_network(name, pool):
    network = Architecture.from_decay(2, 2, growth=1, activation="relu", pool=pool)
    with pytest.raises(ValueError, match="activation='relu'"):
        OF_ARCHITECTURES[name](network)


@pytest.mark.parametrize(
    "name", ["widened", "parameter_ratio", "printed_values", "widths_with_constant"]
)
def test_what_concerns_skips_refuses_full_cores(name):
    with pytest.raises(ValueError, match="cores='full'"):
        OF_ARCHITECTURES[name](Architecture.from_decay(2, 2, cores="full"))


def test_a_measured_rank_on_templates_is_the_separation_rank():
    narrow = Architecture(Geometry.sequence(8), 2, 1, sharing="full", kernel=2)
    rank = convac.separation_rank(narrow, "left-right")
    assert set(measured_rank(narrow, "left-right", templates=2).ranks) == {rank.lower} != {16}


def test_the_analysis_says_what_its_ranks_mean_and_finds_no_blindness():
    found = convac.analyze(NETWORK)
    assert found.ranks["left-right"].lower == 16
    assert convac.analyze(NETWORK.replace(kernel=1)).invariances and not found.invariances
    assert "2 templates per patch" in str(found) and "cut" not in str(found)
    assert "shallow network with kernel=1" in str(found)
    assert "2 templates per patch" in str(found.ranks["left-right"])
    assert json.loads(json.dumps(found.to_dict()))["ranks"]["left-right"]["templates"] == 2
    assert "<img" in found._repr_html_() and "<img" in NETWORK._repr_html_()


def test_the_report_and_the_partition_claim_no_cut(tmp_path):
    page = convac.write_report(ConvAC(DENSE, "one-hot"), tmp_path / "report.html").read_text()
    assert "2 templates per patch" in page and "reads 3 \u00d7 3 regions" in page
    assert "blind" not in page and "All that passes" not in page
    axes = plot.partition(NETWORK, "left-right")
    assert "16" in axes.get_title() and not axes.get_legend()
