"""Turn a figure into part of a web page, without pyplot or a display."""

import io
import re
import warnings
from collections.abc import Callable
from typing import Any

import matplotlib.style

from convac.report.style import Sheet

Drawing = Callable[..., object]
"""A figure that waits for its `ax`."""
INK = "#010101"
"""The colour of text and axes in an SVG. A page's style sheet replaces it by its own."""
_INKED = ("text.color", "axes.edgecolor", "axes.labelcolor", "xtick.color", "ytick.color")
_NO_METADATA = dict.fromkeys(("Creator", "Date", "Format", "Type"))


def as_svg(drawing: Drawing, name: str) -> str:
    """Return an `<svg>` element on a clear background. `name` keeps its ids from others'."""
    settings = {"svg.fonttype": "none", "svg.hashsalt": name, "axes.titlesize": 11}
    with matplotlib.style.context(["default", settings | dict.fromkeys(_INKED, INK)]):
        svg = _saved(drawing, format="svg", transparent=True, metadata=_NO_METADATA).decode()
    return re.sub(r'<g id="[^"]*"', "<g", svg[svg.index("<svg") :])


def as_png(drawing: Drawing) -> bytes:
    """Return a picture at twice the resolution of a screen."""
    return _saved(drawing, format="png")


def _saved(drawing: Drawing, **options: Any) -> bytes:
    figure, saved = Sheet(), io.BytesIO()
    drawing(ax=figure.add_subplot())
    with warnings.catch_warnings():
        if options["format"] == "svg":  # the browser draws the text, with its own fonts
            warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figure.savefig(saved, dpi=200, bbox_inches="tight", pad_inches=0.05, **options)
    return saved.getvalue()
