"""Time one network in convac or in cirkit, each in a process of its own.

cirkit (`libcirkit==0.3.1`) is GPL and pins an old SciPy, so it lives in another environment, whose
Python runs this file. Both sides get raised malloc thresholds, flushed denormals and fused Adam.
"""

import functools
import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

_MALLOC = {"MALLOC_MMAP_THRESHOLD_": str(2**32), "MALLOC_TRIM_THRESHOLD_": str(2**32)}
AVX2 = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma"}


def seconds(call, budget=0.5, least=5, warm=3):
    """Return the median time of a call, after a few to warm the caches and the heap."""
    for _ in range(warm):
        call()
    times, end = [], time.perf_counter() + budget
    while len(times) < least or time.perf_counter() < end:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def measure(library, cases, python=sys.executable, budget=0.5, env=None):
    """Return each case's seconds for inference and for a training step, and peak MB so far."""
    done = subprocess.run(
        [python, "-W", "ignore::UserWarning", __file__, library, str(budget)],
        input=json.dumps(cases),
        env=os.environ | _MALLOC | (env or {}),
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    )
    return json.loads(done.stdout)


def case(architecture, batch, channels=1, weights="normalized"):
    """Describe a network with Gaussian features in terms that both sides can build."""
    graph = architecture.geometry.regions
    return {
        "architecture": architecture.to_dict(),
        "leaves": graph.leaves,
        "splits": [
            [[child for child, _ in split] for split in graph.splits(region)]
            for region in range(graph.leaves, len(graph))
        ],
        "batch": batch,
        "channels": channels,
        "weights": weights,
    }


def convac_builder():
    import torch

    from convac import Architecture, ConvAC, Geometry

    ConvAC(Architecture(Geometry.square(2)))(torch.zeros(1, 2))  # loading kernels is start-up

    def build(case):
        architecture = Architecture.from_dict(case["architecture"])
        return ConvAC(architecture, weights=case["weights"], channels=case["channels"])

    return build


def cirkit_builder():
    import cirkit.backend.torch.utils

    cirkit.backend.torch.utils.LOG_CLAMP_MIN = -1e30  # at its default, every gradient is zero

    from cirkit.pipeline import PipelineContext
    from cirkit.symbolic.parameters import mixing_weight_factory
    from cirkit.templates import utils
    from cirkit.templates.data_modalities import image_data
    from cirkit.templates.region_graph.graph import PartitionNode, RegionGraph, RegionNode

    softmax = utils.Parameterization(activation="softmax", initialization="normal")

    def any_graph(case, **sizes):
        channels = case["channels"]
        regions = [
            RegionNode(range(i * channels, (i + 1) * channels)) for i in range(case["leaves"])
        ]
        inputs = {}
        for splits in case["splits"]:
            children = [[regions[child] for child in split] for split in splits]
            scope = [variable for child in children[0] for variable in child.scope]
            if len(children[0]) == 1:  # cirkit has no window of one: it saves that convolution
                regions.append(children[0][0])
                continue
            regions.append(RegionNode(scope))
            inputs[regions[-1]] = [PartitionNode(scope) for _ in splits]
            inputs.update(zip(inputs[regions[-1]], children, strict=True))
        nodes = [*regions[: case["leaves"]], *inputs]
        weights = utils.parameterization_to_factory(softmax)
        return RegionGraph(nodes, inputs, [regions[-1]]).build_circuit(
            input_factory=utils.name_to_input_layer_factory("gaussian"),
            sum_product="cp",
            sum_weight_factory=weights,
            nary_sum_weight_factory=functools.partial(mixing_weight_factory, param_factory=weights),
            **sizes,
        )

    def build(case):
        architecture = case["architecture"]
        sizes = {
            "num_input_units": architecture["features"],
            "num_sum_units": architecture["widths"][0],
            "num_classes": architecture["outputs"],
        }
        if architecture["geometry"] == {"name": "square", "shape": [32, 32], "window": 2}:
            circuit = image_data(
                (1, 32, 32), "quad-tree-4", input_layer="gaussian", sum_product_layer="cp", **sizes
            )
        else:
            circuit = any_graph(case, **sizes)
        return PipelineContext(semiring="lse-sum", fold=True, optimize=True).compile(circuit)

    return build


def megabytes(field):
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024


def time_case(model, case, budget):
    import torch

    batch = case["batch"]
    x = torch.randn(batch, case["leaves"] * case["channels"])
    y = torch.randint(case["architecture"]["outputs"], (batch,))
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-3, fused=True)

    def step():
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(x).reshape(batch, -1), y).backward()
        optimizer.step()

    with torch.no_grad():
        inference = seconds(lambda: model(x), budget)
    training = seconds(step, budget)
    if not all(parameter.grad.isfinite().all() for parameter in model.parameters()):
        raise FloatingPointError("a gradient is not finite")
    engine = getattr(model, "engine", None)
    return {
        "inference": inference,
        "training": training,
        "parameters": sum(parameter.numel() for parameter in model.parameters()),
        "walked": engine and engine.exact_samples / (engine.exact_samples + engine.fused_samples),
    }


def main(library, budget):
    import torch

    torch.manual_seed(0)
    build = {"convac": convac_builder, "cirkit": cirkit_builder}[library]()
    torch.set_flush_denormal(True)
    torch.optim.Adam([torch.zeros(1, requires_grad=True)], fused=True).step()  # lazy imports
    cases, start = json.load(sys.stdin), megabytes("VmRSS")
    results = [
        time_case(build(case), case, float(budget)) | {"megabytes": megabytes("VmHWM") - start}
        for case in cases
    ]
    json.dump(results, sys.stdout)


if __name__ == "__main__":
    main(*sys.argv[1:])
