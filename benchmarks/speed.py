"""The headline: training and inference against cirkit, on the same model, in one run.

32 x 32 inputs, K Gaussians per pixel, square pooling, width K, unshared softmax weights, 10
outputs, float32, batch 256. A training step is forward, cross-entropy, backward and Adam.
"""

import argparse
from statistics import geometric_mean

from peak import peak_multiply_adds
from timing import AVX2, case, measure

from convac import Architecture, Geometry

BATCH = 256


def best(runs):
    """Other work on the machine only ever slows a round, so each side keeps its best."""
    return {key: min(run[key] for (run,) in runs) for key in runs[0][0] if key != "walked"}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", required=True, help="a Python with libcirkit==0.3.1")
    parser.add_argument("--rounds", type=int, default=3, help="in which the two take turns")
    arguments = parser.parse_args()

    peak = max(peak_multiply_adds() for _ in range(arguments.rounds))
    print(f"Measured peak: {peak / 1e9:.0f} G multiply-adds/s\n")
    print("| K | Job | convac, /s | cirkit, /s | Ratio | Of peak | With AVX2 | MB | cirkit's MB |")
    print("| --- " * 9 + "|")
    ratios = {"inference": [], "training": []}
    for width in 16, 32, 64:
        architecture = Architecture(Geometry.square((32, 32)), width, width, outputs=10)
        cases = [case(architecture, BATCH)]
        rounds = [
            (
                measure("convac", cases),
                measure("cirkit", cases, arguments.peer),
                measure("convac", cases, env=AVX2),
            )
            for _ in range(arguments.rounds)
        ]
        ours, peer, avx2 = map(best, zip(*rounds, strict=True))
        assert ours["parameters"] == peer["parameters"], "the two models differ"
        for job, passes in ("inference", 1), ("training", 3):
            ratios[job].append(peer[job] / ours[job])
            share = passes * architecture.plan.multiply_adds * BATCH / ours[job] / peak
            cells = [str(width), job, *(f"{BATCH / each[job]:,.0f}" for each in (ours, peer))]
            cells += [f"{ratios[job][-1]:.1f}x", f"{share:.0%}", f"{ours[job] / avx2[job]:.0%}"]
            cells += [f"{each['megabytes']:.0f}" if passes > 1 else "" for each in (ours, peer)]
            print("|", " | ".join(cells), "|", flush=True)
    print("\nGeometric mean:", *(f"{job} {geometric_mean(r):.1f}x" for job, r in ratios.items()))


if __name__ == "__main__":
    main()
