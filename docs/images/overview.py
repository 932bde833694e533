"""Draw overview.png, the README's picture: `python docs/images/overview.py`."""

import io
from pathlib import Path

from matplotlib.figure import Figure
from PIL import Image

from convac import Geometry, plot
from convac.experiments.demo import classify_digits
from convac.experiments.pooling_ranks import task_partition

SIDE = 16
TITLES = "Choose what is pooled together", "Know what it can correlate", "Classify digits with gaps"


def main() -> None:
    square, mirror = Geometry.square((SIDE, SIDE)), Geometry.mirror((SIDE, SIDE))
    partitions = {"neighbours": task_partition("closedness", SIDE)}
    partitions |= {name: name for name in ("left-right", "centre")}

    figure = Figure(figsize=(13, 3.7), layout="constrained")
    design, analysis, result = (
        part.add_subplot() for part in figure.subfigures(1, 3, width_ratios=(5, 4.4, 3.6))
    )
    plot.geometry(Geometry.blend(square, mirror), ax=design)
    design.set_title("")
    plot.ranks([square, mirror], partitions, ax=analysis)
    plot.missing(classify_digits().accuracies, ax=result)
    for ax, title in zip((design, analysis, result), TITLES, strict=True):
        ax.figure.suptitle(title, weight="bold")

    picture = io.BytesIO()
    figure.savefig(picture, dpi=120)
    small = Image.open(picture).convert("RGB").quantize(128, dither=Image.Dither.NONE)
    small.save(Path(__file__).with_suffix(".png"), optimize=True)


if __name__ == "__main__":
    main()
