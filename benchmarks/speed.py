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


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", required=True, help="a Python with libcirkit==0.3.1")
    parser.add_argument("--seconds", type=float, default=1.0, help="for each measurement")
    arguments = parser.parse_args()

    peak = peak_multiply_adds()
    print(f"Measured peak: {peak / 1e9:.0f} G multiply-adds/s\n")
    print(
        "| K | Job | convac, /s | cirkit, /s | Ratio | Share of peak | AVX2 keeps | MB, ours / its |"
    )
    print("| --- " * 8 + "|")
    ratios = {"inference": [], "training": []}
    for width in 16, 32, 64:
        architecture = Architecture(Geometry.square((32, 32)), width, width, outputs=10)
        cases = [case(architecture, BATCH)]
        (ours,) = measure("convac", cases, budget=arguments.seconds)
        (peer,) = measure("cirkit", cases, arguments.peer, arguments.seconds)
        (avx2,) = measure("convac", cases, budget=arguments.seconds, env=AVX2)
        assert ours["parameters"] == peer["parameters"], "the two models differ"
        for job, passes in ("inference", 1), ("training", 3):
            ratios[job].append(peer[job] / ours[job])
            share = passes * architecture.plan.multiply_adds * BATCH / ours[job] / peak
            memory = f"{ours['megabytes']:.0f} / {peer['megabytes']:.0f}" if passes > 1 else ""
            print(
                f"| {width} | {job} | {BATCH / ours[job]:,.0f} | {BATCH / peer[job]:,.0f} "
                f"| {ratios[job][-1]:.1f}x | {share:.0%} | {ours[job] / avx2[job]:.0%} | {memory} |",
                flush=True,
            )
    print("\nGeometric mean:", *(f"{job} {geometric_mean(r):.1f}x" for job, r in ratios.items()))


if __name__ == "__main__":
    main()
