"""How often `dense_gain` gives one value, and its time, with `cp_rank`'s and `advise`'s.

python benchmarks/dense.py [tightness] [oracle] [fits] [averaged] [cp] [speed]
"""

import itertools
import sys
import time
from pathlib import Path

import numpy as np

from convac import Architecture, Geometry, advise, cp_rank, dense_gain
from convac.structure.partition import NAMES

SQUARE = Geometry.square((32, 32))
NETWORKS = {
    "pairs, M = 2, r = 16, k = 1": Architecture.from_decay(10, 16, growth=1),
    "pairs, M = 16, r = 4, k = 1": Architecture.from_decay(10, 4, growth=1, features=16),
    "pairs, M = 8, r = 256, k = 3": Architecture.from_decay(10, 256, growth=3, features=8),
    "square, M = r = 32, k = 2": Architecture(SQUARE, 32, 32, growth=2),
    "square, shared, M = r = 32, k = 1": Architecture(SQUARE, 32, 32, sharing="full", growth=1),
    "square, added, M = r = 16, k = 1": Architecture(SQUARE, 16, 16, growth=1, skip_merge="add"),
    "square+mirror, M = 2, r = 16, k = 1": Architecture(
        Geometry.named("square+mirror", (32, 32)), growth=1
    ),
}
QUESTIONS = {
    "32 x 32, 10^5 weights": lambda: advise((32, 32), 10**5),
    "32 x 32, 10^7 weights, M = 32": lambda: advise((32, 32), 10**7, features=32, outputs=10),
    "1,024 in a row, 10^6 weights": lambda: advise(1024, 10**6, features=16),
    "32 x 32, shared, 10^6 weights, 7 partitions": lambda: advise(
        (32, 32), 10**6, NAMES, sharing="full"
    ),
}


def timed(call, *arguments):
    start = time.perf_counter()
    return call(*arguments), time.perf_counter() - start


def small_network(seed):
    """A dense network of 4 to 8 patches. Half have one width, and half share their weights."""
    random = np.random.default_rng([8, seed])
    shape, window = [(4, 2), (8, 2), (8, 2), (5, 2), (6, 2), (7, 2), (6, 3), (8, 4)][seed % 8]
    geometry = Geometry.sequence(shape, window)
    widths = random.integers(1, 7, random.choice([1, geometry.depth]))
    return Architecture(
        geometry,
        features=int(random.integers(2, 5)),
        widths=np.resize(widths, geometry.depth),
        sharing=str(random.choice(["none", "none", "full", "window"])),
        growth=int(random.integers(1, 3)),
    )


def tightness():
    """Count the networks whose gain is one value."""
    gains = [dense_gain(small_network(seed)) for seed in range(400)]
    headings = "Sharing", "Networks", "One value", "Strong gain known", "Weak above strong"
    print("| " + " | ".join(headings) + " |\n" + "| --- " * len(headings) + "|")
    for sharing in "none", "window", "full", "all":
        chosen = [gain for gain in gains if sharing in ("all", gain.architecture.sharing)]
        shares = np.mean(
            [(g.exact, g.strong[0] == g.strong[1], g.weak[0] > g.strong[1]) for g in chosen], axis=0
        )
        print(f"| {sharing} | {len(chosen)} | " + " | ".join(f"{s:.1%}" for s in shares) + " |")


def oracle(seeds=range(10**6, 10**6 + 2000)):
    """Check the gain against the width that the exact ranks of all partitions demand."""
    sys.path.append(str(Path(__file__).parents[1]))
    from tests.theory.dense.test_gain import least_width, random_network

    wrong = 0
    for seed in seeds:
        network = random_network(seed)
        gain, demanded = dense_gain(network), least_width(network)
        is_low = demanded > gain.strong_widths[1]
        wrong += is_low or (demanded < gain.width_lower and not gain.counted)
    print(f"{wrong} of {len(seeds):,} networks have a wrong bound")


def fits(seeds=range(120)):
    """Where no partition decides, fit standard networks at and below the bounds numerically."""
    sys.path.append(str(Path(__file__).parents[1]))
    from tests.theory.dense.fit_oracle import is_fitted, random_tensor
    from tests.theory.dense.test_gain import standard

    counts = np.zeros(3, dtype=int)
    for seed in seeds:
        random = np.random.default_rng([4, seed])
        geometry = [Geometry.sequence(4), Geometry.shallow(3), Geometry.shallow(4)][seed % 3]
        network = small_network(seed)
        widths = random.integers(1, 5, geometry.depth)
        network = network.replace(geometry=geometry, widths=widths, features=2 + seed // 3 % 2)
        gain, target = dense_gain(network), random_tensor(network, seed)
        if gain.counted or gain.weak_widths[1] < sum(network.plan.levels[0].channels):
            below = gain.width_lower - 1
            is_beaten = below and is_fitted(standard(network, below), target, 1)
            is_reached = is_fitted(standard(network, gain.weak_widths[1]), target, 10)
            if is_beaten or not is_reached:
                print(network, gain.typical_widths, is_beaten, is_reached, flush=True)
            counts += 1, bool(is_beaten), is_reached
    print("{} networks: {} fitted below the lower bound, {} at the upper one".format(*counts))


def averaged():
    """Fit standard networks to small ones with averaged skips, and count the larger exact gains."""
    sys.path.append(str(Path(__file__).parents[1]))
    from tests.theory.dense.fit_oracle import is_fitted, random_tensor
    from tests.theory.dense.test_gain import standard

    counts = np.zeros(4, dtype=int)
    options = itertools.product([(1, 1), (1, 2), (2, 1)], [2, 3], ["none", "full"], [1, 2])
    for widths, features, sharing, growth in options:
        network = Architecture(Geometry.sequence(4), features, widths, 1, sharing, growth=growth)
        network = network.replace(skip_pool="average")
        gain, target = dense_gain(network), random_tensor(network, 0)
        is_beaten = is_fitted(standard(network, gain.width_lower - 1), target, 1)
        counts += (
            1,
            gain.exact,
            is_beaten,
            is_fitted(standard(network, gain.weak_widths[1]), target, 10),
        )
    print("{} networks, {} exact: {} fitted below the bounds, {} at the upper one".format(*counts))

    options = itertools.product([(64, 2), (256, 4)], [2, 4], [2, 4, 8], ["none", "full"], [1, 2])
    gains = [
        dense_gain(
            Architecture(
                Geometry.sequence(*tree),
                features,
                width,
                1,
                sharing,
                growth=growth,
                skip_pool="average",
            )
        )
        for tree, features, width, sharing, growth in options
    ]
    print(f"{sum(gain.exact for gain in gains)} of {len(gains)} larger networks get one value")


def cp(count=2000):
    """Check the CP rank and the dimension behind it, on so many different trees."""
    sys.path.append(str(Path(__file__).parents[1]))
    from tests.theory.ranks.test_cp import confirmed, small_tree

    results = {}
    for network in map(small_tree, itertools.count(10**6)):
        if network not in results:
            results[network] = confirmed(network)
            if not all(results[network]):
                print(network, cp_rank(network), results[network], flush=True)
        if len(results) == count:
            break
    sizes, lowers, uppers = np.sum(list(results.values()), axis=0)
    print(f"Of {count} networks, confirmed: {sizes} dimensions, {lowers} lower, {uppers} upper")


def speed():
    print("| Network | Gain | dense_gain, s | cp_rank, s |\n| --- | --- | --- | --- |")
    for name, network in NETWORKS.items():
        gain, seconds = timed(dense_gain, network)
        bounds = gain.lower if gain.exact else f"{gain.lower} to {gain.weak[1]}"
        print(f"| {name} | {bounds} | {seconds:.2f} | {timed(cp_rank, network)[1]:.2f} |")
    print("\n| Question | advise, s |\n| --- | --- |")
    for name, ask in QUESTIONS.items():
        print(f"| {name} | {timed(ask)[1]:.1f} |")


if __name__ == "__main__":
    for part in tightness, oracle, fits, averaged, cp, speed:
        if part.__name__ in sys.argv or len(sys.argv) == 1:
            part()
