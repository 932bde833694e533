"""Draw the manual's pictures: `python -m docs.images.draw [NAME ...]`, by default all of them.

A picture that follows a Python block is the figure which that block makes, so a page's code and its
pictures cannot drift apart. The others are in `sketches.py`, and the screenshots in `explore.py`.
The sheets of digits need MNIST, and come from `benchmarks/picture_filling.py`.
"""

import contextlib
import io
import re
import sys
import tempfile
from pathlib import Path

import matplotlib
import torch
from matplotlib import pyplot
from PIL import Image

from docs.images import sketches

FOLDER = Path(__file__).resolve().parent
DPI = 110
BLOCK = re.compile(
    r"^```python\n(.*?)^```\n(?:\n!\[[^\]]*\]\([./]*images/([\w-]+)\.png\))?", re.M | re.S
)


def save(figure, name):
    """Write a figure with a palette of its own, which takes a third of the bytes."""
    picture = io.BytesIO()
    figure.savefig(picture, dpi=DPI, bbox_inches="tight", pad_inches=0.08)
    small = Image.open(picture).convert("RGB").quantize(256, dither=Image.Dither.NONE)
    small.save(FOLDER / f"{name}.png", optimize=True)
    pyplot.close("all")
    print(name)


def draw_page(page, is_wanted):
    """Run a page's Python in an empty folder, as far as the last picture that is wanted."""
    blocks = BLOCK.findall(page.read_text(encoding="utf-8"))
    wanted = [at for at, (_, name) in enumerate(blocks) if name and is_wanted(name)]
    names = {}
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for at, (code, name) in enumerate(blocks[: max(wanted, default=-1) + 1]):
            exec(compile(code, page, "exec"), names)
            if at in wanted:
                save(pyplot.gcf(), name)


def main(chosen):
    def is_wanted(name):
        return not chosen or name in chosen

    matplotlib.use("agg")
    for name, sketch in sketches.SKETCHES.items():
        if is_wanted(name):
            save(sketch(), name)
    for page in sorted(FOLDER.parent.rglob("*.md")):
        draw_page(page, is_wanted)
    if is_wanted("explore"):
        from docs.images import explore  # it needs Chromium

        explore.main()


if __name__ == "__main__":
    main(sys.argv[1:])
