"""A training step on one GPU, against cirkit and PyJuice, each in a process of its own.

32 x 32 inputs, K Gaussians per pixel, square pooling, width K, unshared normalised weights.
PyJuice cannot take the negative flows of a cross-entropy, so the model has one output and a step
maximises its likelihood: with fused Adam in convac and cirkit, and with PyJuice's own minibatch EM,
under its CUDA graphs and at its default precision.
"""

import argparse
import functools
import json
import os
import subprocess
import sys

import torch
from timing import case, cirkit_builder, convac_builder, seconds

PEERS = "cirkit", "pyjuice"
_BYTES_PER_PARAMETER = 40
"""What any step with Adam moves: two passes read it, one writes its gradient, Adam does seven."""


def adam_step(builder, described, x):
    model = builder()(described).to(x.device)
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-3, fused=True)

    def step():
        optimizer.zero_grad()
        loss = -model(x).mean()
        loss.backward()
        optimizer.step()
        return loss

    return step, sum(parameter.numel() for parameter in model.parameters()), model


def pyjuice_circuit(described):
    import pyjuice

    width = described["architecture"]["features"]
    sizes = {"num_nodes": width, "block_size": width}
    regions = [
        pyjuice.inputs(leaf, dist=pyjuice.distributions.Gaussian(mu=0.0, sigma=1.0), **sizes)
        for leaf in range(described["leaves"])
    ]
    for (children,) in described["splits"]:
        regions.append(pyjuice.multiply(*(pyjuice.summate(regions[c], **sizes) for c in children)))
    return pyjuice.compile(pyjuice.summate(regions[-1], num_nodes=1, block_size=1), verbose=False)


def pyjuice_step(described, x):
    from pyjuice.optim import MiniBatchEM

    circuit = pyjuice_circuit(described)
    circuit.to(x.device)
    optimizer = MiniBatchEM(circuit, step_size=0.01, pseudocount=0.01)

    def step():
        likelihood = circuit(x, record_cudagraph=True).mean()
        likelihood.backward()
        optimizer.step()
        return -likelihood

    inputs = sum(layer.params.numel() for layer in circuit.input_layer_group)
    return step, circuit.num_sum_params + inputs, circuit


STEPS = {
    "convac": functools.partial(adam_step, convac_builder),
    "cirkit": functools.partial(adam_step, cirkit_builder),
    "pyjuice": pyjuice_step,
}


def waited(call, device):
    """Return the median seconds of a call, from runs of ten that the device has finished."""

    def run():
        for _ in range(10):
            call()
        torch.get_device_module(device).synchronize()

    return seconds(run, budget=1.0, least=3, warm=1) / 10


def time_here(library, described, device):
    torch.manual_seed(0)
    x = torch.randn(described["batch"], described["leaves"], device=device)
    step, parameters, model = STEPS[library](described, x)
    taken = waited(step, device)
    if not step().isfinite():
        raise FloatingPointError("the loss is not finite")
    engine = getattr(model, "engine", None)
    walked = engine and engine.exact_samples / (engine.exact_samples + engine.fused_samples)
    return {"seconds": taken, "parameters": parameters, "walked": walked}


def time_apart(python, library, described, device, kernels=False):
    """Return the result, or None after showing why there is none, such as a full memory."""
    done = subprocess.run(
        [python, __file__, "--worker", library, "--device", device],
        input=json.dumps(described),
        env=os.environ | {"CONVAC_CUDA_KERNELS": str(int(kernels))},
        capture_output=True,
        text=True,
    )
    if done.returncode:
        print(f"{library} failed:", *done.stderr.splitlines()[-3:], sep="\n", file=sys.stderr)
        return None
    return json.loads(done.stdout.splitlines()[-1])


def limits(device):
    """Return the measured multiply-adds of one TF32 product, and bytes of one copy, per second."""
    torch.set_float32_matmul_precision("high")
    side = 1024 if device == "cpu" else 8192
    matrix, result = torch.randn(2, side, side, device=device)
    product = waited(lambda: torch.mm(matrix, matrix, out=result), device)
    return side**3 / product, 2 * matrix.nbytes / waited(lambda: result.copy_(matrix), device)


def compare(arguments):
    from convac import Architecture, Geometry

    device = arguments.device
    arithmetic, bandwidth = limits(device)
    name = "CPU" if device == "cpu" else torch.cuda.get_device_name(device)
    print(f"{name}: {arithmetic / 1e12:.2f} T multiply-adds/s, {bandwidth / 1e9:.0f} GB/s\n")
    columns = "Kernels, ms", "Exact walk", "cirkit", "PyJuice", "Of arithmetic", "Of bandwidth"
    print("| K | Batch |", " | ".join(columns), "|\n" + "| --- " * 8 + "|")
    for width in arguments.widths:
        architecture = Architecture(Geometry.square((32, 32)), width, width)
        for batch in arguments.batches:
            timed = functools.partial(
                time_apart, described=case(architecture, batch), device=device
            )
            ours = timed(sys.executable, "convac", kernels=True)
            if ours is None or ours["walked"] > 0.01:
                sys.exit("the kernels did not run the step")
            others = timed(sys.executable, "convac"), *(timed(arguments.peer, p) for p in PEERS)
            cells = [f"{1e3 * ours['seconds']:.2f}"]
            for other in others:
                assert not other or other["parameters"] == ours["parameters"], "the models differ"
                cells.append(f"{other['seconds'] / ours['seconds']:.1f}x" if other else "failed")
            # Three passes, each of three TF32 products for one of float32's accuracy.
            work = 9 * architecture.plan.multiply_adds * batch / arithmetic
            traffic = (_BYTES_PER_PARAMETER * ours["parameters"] + 4 * 1024 * batch) / bandwidth
            cells += [f"{least / ours['seconds']:.0%}" for least in (work, traffic)]
            print(f"| {width} | {batch} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", help="a Python with libcirkit==0.3.1 and pyjuice==2.6.3")
    parser.add_argument("--device", default="cuda:0", help="cpu tries the script without a GPU")
    parser.add_argument("--widths", type=int, nargs="+", default=[32, 64, 128, 256])
    parser.add_argument("--batches", type=int, nargs="+", default=[256, 4096])
    parser.add_argument("--worker", choices=STEPS, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.worker:
        print(json.dumps(time_here(arguments.worker, json.load(sys.stdin), arguments.device)))
    elif not arguments.peer:
        parser.error("--peer is required")
    elif arguments.device != "cpu" and not torch.cuda.is_available():
        parser.error("PyTorch sees no GPU")
    else:
        compare(arguments)
