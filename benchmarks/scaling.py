"""Time and memory through the module at the usual size and at ten times it."""

from timing import case, measure

from convac import Architecture, Geometry

SIZES = {
    "Patches": [(5_000, 64), (50_000, 64)],
    "Batch": [(784, 1_024), (784, 10_240)],
}


def main():
    print("| Grows | Patches | Batch | Inference, ms | Step, ms | MB above start-up |")
    print("| --- " * 6 + "|")
    for name, sizes in SIZES.items():
        for patches, batch in sizes:
            architecture = Architecture(Geometry.sequence(patches, 4), 10, 10, outputs=10)
            (found,) = measure("convac", [case(architecture, batch)], budget=0.2)
            times = f"{found['inference'] * 1e3:.1f} | {found['training'] * 1e3:.1f}"
            print(f"| {name} | {patches:,} | {batch:,} | {times} | {found['megabytes']:.0f} |")


if __name__ == "__main__":
    main()
