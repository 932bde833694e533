"""Separation ranks and entanglement: correctness, tightness, speed and limits.

python benchmarks/ranks.py [oracle] [refinements] [tightness] [cores] [overlaps] [rectifiers]
    [speed] [limits] [--count 400] [--seed 1000000]
"""

import argparse
import dataclasses
import math
import resource
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import convac
from convac import Architecture, Geometry, separation_rank
from convac.structure.partition import NAMES
from convac.theory import tensors
from convac.theory.snapshot import Snapshot

FAMILIES = {
    "unshared": {},
    "shared by window": {"sharing": "window"},
    "fully shared": {"sharing": "full"},
    "dense, growth 1": {"growth": 1},
    "dense, growth 2": {"growth": 2},
    "dense, growth 1, fully shared": {"growth": 1, "sharing": "full"},
}


FIRST_SEED = 10**6
"""Of the small networks that are checked against brute force. The tests use lower ones."""


def seeds(count):
    return range(FIRST_SEED, FIRST_SEED + count)


def seconds(function, *arguments, **options):
    start = time.process_time()
    result = function(*arguments, **options)
    return time.process_time() - start, result


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def table(*headings):
    print()
    row(*headings)
    row(*["---"] * len(headings))


def random_model(architecture):
    plan = architecture.plan
    weights = np.random.default_rng(0).normal(size=plan.weight_count)
    grams = np.broadcast_to(np.eye(plan.features), (plan.leaves, plan.features, plan.features))
    return Snapshot(architecture, plan, weights, True, lambda: grams)


def oracle(count):
    """Check small random networks against brute force, on seeds that the tests do not use."""
    sys.path.append(str(Path(__file__).parents[1]))
    from tests.theory import oracle

    check(oracle, 10 * count)


def check(oracle, count):
    counts = np.zeros(4, dtype=int)
    for seed in seeds(count):
        architecture, side = oracle.random_case(seed, 2**14)
        truth, rank = oracle.true_rank(architecture, side), separation_rank(architecture, side)
        is_wrong = not rank.lower <= truth <= rank.upper or (rank.probable and rank.lower != truth)
        counts += 1, is_wrong, rank.probable, rank.exact
    table("Networks", "Wrong", "Resolved to one value", "Of all, proved exact")
    row(f"{counts[0]:,}", counts[1], *(f"{share:.1%}" for share in counts[2:] / counts[0]))


def refinements(count):
    """Check covers and stars, each alone, on small networks and on long sequences of low rank."""
    sys.path.append(str(Path(__file__).parents[1]))
    from tests.theory.grid_oracle import shared_sequence
    from tests.theory.ranks.test_refinements import long_sequences, small_networks

    samples = {
        "up to 12 patches": small_networks(seeds(5 * count)),
        "16 to 128 patches": long_sequences(range(10 * count), 160),
        "8 to 64, fully shared": long_sequences(seeds(6 * count), 160, shared_sequence),
    }
    shares = "Cut is the rank", "Cover is", "Stars are", "Tied stars are"
    table("Sample", "Networks", "Wrong", *shares)
    for name, sample in samples.items():
        results = [
            (
                max(measured, tied) > truth or cover < truth,
                truth == cut,
                truth in (cover, cut),
                truth == stars,
                truth == tied,
            )
            for _, truth, (stars, measured, tied, cover, cut) in sample
        ]
        wrong, *shares = np.array(results).T
        row(name, f"{len(wrong):,}", wrong.sum(), *(f"{share.mean():.1%}" for share in shares))


def large_case(seed, options):
    """Half have windows of 2 and half of 4; half have one width, and half one for each level."""
    random = np.random.default_rng([1024, seed])
    geometry = Geometry.square((32, 32) if seed & 1 else 1024)
    widths = np.resize(random.integers(2, 17, geometry.depth if seed & 2 else 1), geometry.depth)
    block = random.integers(2, 9 if seed & 1 else 65) if seed & 4 else 1
    coarse = np.zeros(1)
    while not np.ptp(coarse):
        coarse = random.integers(2, size=[-(-side // block) for side in geometry.shape])
    mask = coarse[tuple(np.indices(geometry.shape) // block)] == 1
    return Architecture(geometry, int(random.integers(2, 5)), widths, **options), mask


def tightness(count):
    """Measure how close the bounds come at 1,024 patches."""
    shares = ("Exact", "Random partitions", "Blocky partitions", "At effort 0")
    table("Family", "Networks", *shares, "Median log ratio", "Least", "Median time", "Longest")
    for family, options in FAMILIES.items():
        results = []
        for seed in range(count if not options else count // 5):
            case = large_case(seed, options)
            taken, rank = seconds(separation_rank, *case)
            ratio = math.log(rank.lower) / math.log(rank.upper)
            quick = separation_rank(*case, effort=0)
            results.append((rank.exact, seed & 4, quick.exact, ratio, taken))
        exact, blocky, quick, ratios, times = np.array(results).T
        shares = (exact, exact[blocky == 0], exact[blocky > 0], quick)
        row(
            family,
            len(results),
            *(f"{share.mean():.1%}" for share in shares),
            *(f"{ratio:.3f}" for ratio in (np.median(ratios), ratios.min())),
            *(f"{taken:.3f} s" for taken in (np.median(times), times.max())),
        )


def cores(count):
    """Check full cores and shared chains against brute force, then time them on 28 x 28 patches."""
    sys.path.append(str(Path(__file__).parents[1]))
    from tests.theory import core_oracle

    check(core_oracle, 5 * count)
    chain, binary = Geometry.chain((28, 28)), Geometry.binary((28, 28))
    networks = {
        "matrix product state": Architecture(chain, 2, 20, cores="full"),
        "binary tree": Architecture(binary, 2, 20, cores="full"),
        "uniform state": Architecture(chain, 2, 20, sharing="full", cores="full"),
        "hidden Markov model": Architecture(chain, 2, 20, sharing="full"),
    }
    table("Network", "Exact", "Least log ratio", "Longest rank", "Every region", "Checkerboard")
    for name, network in networks.items():
        times, ranks = zip(
            *(seconds(separation_rank, network, part) for part in NAMES), strict=True
        )
        ratio = min(math.log(rank.lower, rank.upper) for rank in ranks)
        model = random_model(network)
        cells = [
            f"{each:.2f} s" for each in (max(times), seconds(convac.region_entanglement, model)[0])
        ]
        if network.geometry.is_chain:
            cells.append(f"{seconds(convac.entanglement, model, 'checkerboard')[0]:.1f} s")
        else:
            cells.append("not timed")  # at r^8 a region, it is near the limit on operations
        row(name, f"{sum(rank.exact for rank in ranks)} of {len(ranks)}", f"{ratio:.3f}", *cells)


def overlaps(count):
    """Check wider kernels against brute force, each bound alone too, then time them at 32 x 32."""
    sys.path.append(str(Path(__file__).parents[1]))
    from tests.theory import overlap_oracle
    from tests.theory.ranks.test_overlaps import structural_bounds

    results = []
    for seed in seeds(5 * count):
        case = overlap_oracle.random_case(seed, 2**14)
        truth, rank = overlap_oracle.true_rank(case), separation_rank(case.architecture, case.side)
        lowers, uppers = structural_bounds(case)
        is_wrong = not max(rank.lower, *lowers) <= truth <= min(rank.upper, *uppers)
        is_wrong |= rank.probable and rank.lower != truth
        results.append(
            (is_wrong, rank.probable, rank.exact, truth < uppers[0], rank.upper < uppers[0])
        )
    wrong, *shares = np.array(results).T
    below = "Rank below full", "Upper bound below full"
    table("Networks", "Wrong", "Resolved to one value", "Of all, proved exact", *below)
    row(f"{len(wrong):,}", wrong.sum(), *(f"{share.mean():.1%}" for share in shares))

    cases = [(1, "none"), (2, "none"), (3, "none"), (5, "none"), (3, "full")]
    square_networks(("kernel", "sharing"), cases)


def square_networks(names, cases, **options):
    """Tabulate the bounds at 32 x 32 as powers of 2; in brackets, with no limit on digits."""
    parts = "left-right", "centre", "stripes", "checkerboard", "random"
    table(*(each.capitalize() for each in (*names, *parts, "longest")))
    for case in cases:
        options |= zip(names, case, strict=True)
        network = Architecture(Geometry.square((32, 32)), 2, 8, **options)
        times, ranks = zip(*(seconds(separation_rank, network, at) for at in parts), strict=True)
        row(*case, *map(in_bits, ranks), f"{max(times):.2f} s")


def in_bits(rank):
    lower, upper, unrounded = (
        f"{round(math.log2(each), 1):g}"
        for each in (rank.lower, rank.upper, rank.unrounded or rank.lower)
    )
    return lower + f" to {upper}" * (not rank.exact) + f" ({unrounded})" * (unrounded != lower)


def rectifiers(count):
    """Check rectifier networks' witnesses and bounds in exact arithmetic, then bound large ones."""
    sys.path.append(str(Path(__file__).parents[1]))
    from tests.theory import rectifier_oracle as oracle

    results = []
    for seed in seeds(5 * count):
        network, side = oracle.random_case(seed)
        rank, quick = (separation_rank(network, side, effort=effort) for effort in (1, 0))
        witnessed, built = (
            oracle.rank(oracle.witness_grid(each.witness).top, side) for each in (rank, quick)
        )
        found = max(witnessed, built, oracle.searched_rank(network, side, seed, steps=8))
        is_short = witnessed < rank.lower or built < quick.lower
        results.append((is_short, found > rank.upper, rank.exact, quick.exact))
    short, passed, *shares = np.array(results).T
    table("Networks", "Witness below `lower`", "Weights above `upper`", "Exact", "At effort 0")
    row(f"{len(short):,}", short.sum(), passed.sum(), *(f"{each.mean():.1%}" for each in shares))

    cases = [(1, "none"), (1, "window"), (1, "full"), (3, "none"), (3, "full")]
    cases = [(pool, *case) for pool in ("max", "average") for case in cases]
    square_networks(("pool", "kernel", "sharing"), cases, activation="relu")


def speed(_):
    """Time the bounds as N grows, entanglement as the width grows, and the command."""
    networks = {
        "window 2": lambda side: Architecture(Geometry.sequence(side**2), 3, 7),
        "window 4": lambda side: Architecture(Geometry.square((side, side)), 3, 7),
        "window 2, growth 2": lambda side: Architecture(Geometry.sequence(side**2), 3, 7, growth=2),
    }
    table("Patches", *networks)
    for side in (32, 128, 512):
        times = [
            seconds(separation_rank, make(side), "random", effort=0) for make in networks.values()
        ]
        row(f"{side**2:,}", *(f"{1000 * taken:,.0f} ms" for taken, _ in times))

    table("Width", "Checkerboard", "Random, window 2", "Left-right", "Every region")
    for width in (8, 16, 24):
        square = random_model(Architecture(Geometry.square((32, 32)), 2, width))
        pairs = random_model(Architecture(Geometry.sequence(1024), 2, width))
        calls = [(square, "checkerboard"), (pairs, "random"), (square, "left-right")]
        times = [seconds(convac.entanglement, *call) for call in calls]
        times.append(seconds(convac.region_entanglement, square))
        row(width, *(f"{taken:.2f} s" for taken, _ in times))

    table("Command", "Wall time")
    for options in ([], ["--growth", "1", "--sharing", "full"], ["--geometry", "square+mirror"]):
        start = time.perf_counter()
        command = [sys.executable, "-m", "convac", "analyze", *options]
        subprocess.run(command, check=True, capture_output=True)
        row(f"`{' '.join(command[2:])}`", f"{time.perf_counter() - start:.2f} s")


def limits(_):
    """Time requests just past and just within the limits, with the address space capped at 2 GB."""
    resource.setrlimit(resource.RLIMIT_AS, (2 * 10**9, resource.getrlimit(resource.RLIMIT_AS)[1]))

    def model(shape, width, name="square"):
        return random_model(Architecture(Geometry.named(name, shape), 2, width, sharing="full"))

    def too_wide():
        narrow, wide = model((64, 64), 2), Architecture(Geometry.square((64, 64)), 2, 4096)
        return dataclasses.replace(narrow, architecture=wide, plan=wide.plan)

    requests = {
        "coefficient tensor, 1,024 patches": (convac.coefficient_tensor, model((32, 32), 16)),
        "coefficient tensor, 2^27 entries": (convac.coefficient_tensor, model(27, 4)),
        "coefficient tensor, 2^26 entries": (convac.coefficient_tensor, model(26, 4)),
        "tensor product, 10^12 entries": (tensors.tensor_product, *[np.ones(10**4)] * 3),
        "checkerboard, width 128": (convac.entanglement, model((32, 32), 128), "checkerboard"),
        "checkerboard, width 64, 32 patches": (
            convac.entanglement,
            model((4, 8), 64),
            "checkerboard",
        ),
        "every region, width 4,096": (convac.region_entanglement, too_wide()),
        "every region, width 256": (convac.region_entanglement, model((32, 32), 256)),
        "a blend's entanglement": (convac.entanglement, model((32, 32), 16, "square+mirror"), [0]),
    }

    def outcome(function, *arguments):
        try:
            function(*arguments)
        except ValueError:
            return "refused"
        return "answered"

    table("Request", "Outcome", "Time")
    for name, request in requests.items():
        taken, result = seconds(outcome, *request)
        row(name, result, f"{taken:.3f} s")


if __name__ == "__main__":
    every = oracle, refinements, tightness, cores, overlaps, rectifiers, speed, limits
    parts = {part.__name__: part for part in every}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=", ".join(parts))
    parser.add_argument("--count", type=int, default=400, help="unshared networks to try")
    parser.add_argument("--seed", type=int, default=FIRST_SEED, help="the first small network's")
    given = parser.parse_args()
    FIRST_SEED = given.seed
    for name, part in parts.items():
        if name in given.parts or not given.parts:
            part(given.count)
