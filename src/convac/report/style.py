"""What all figures share: colours, the axes to draw on, and users' text as labels."""

from typing import Any, final

from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

BLUE, ORANGE, GREEN, RED, PINK, SKY, GREY = COLOURS = (
    "#0072b2",
    "#e69f00",
    "#009e73",
    "#d55e00",
    "#cc79a7",
    "#56b4e9",
    "#888888",
)
"""Okabe and Ito's colours, which stay apart under each common kind of colour blindness."""
SIDES = ListedColormap(["#f6d88f", BLUE])
"""The colours of a partition's sides: 0 for J, and 1 for I."""
_MARKERS = "osD^vPX*"
WIDTH = 4.8
"""In inches: text stays readable when a figure shrinks to the width of a phone."""


@final
class Sheet(Figure):
    """A figure for one plot, which sets its height."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        options["layout"] = "constrained"
        super().__init__(*arguments, **options)


def canvas(ax: Axes | None, height: float = 3.4) -> Axes:
    """Return the axes given, or new ones in a pyplot figure that is `height` inches tall."""
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.figure(FigureClass=Sheet).add_subplot()
    if isinstance(ax.figure, Sheet):
        ax.figure.set_size_inches(WIDTH, height)
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def inches(ax: Axes) -> tuple[float, float]:
    """Return about how wide and how tall some axes will be."""
    box = ax.figure.bbox if isinstance(ax.figure, Sheet) else ax.bbox
    return box.width / ax.figure.dpi, box.height / ax.figure.dpi


def series(number: int) -> dict[str, Any]:
    """Return the colour and marker of a line, so that colour is never the only difference."""
    return {"color": COLOURS[number % len(COLOURS)], "marker": _MARKERS[number % len(_MARKERS)]}


def label(text: object, most: int = 28) -> str:
    r"""Return a user's text shortened in the middle, and safe from being read as mathematics.

    >>> print(label("$5 to $10"), label("abcdefghij", most=5))
    \$5 to \$10 ab…ij
    """
    shown = "".join(each if each.isprintable() else " " for each in str(text))
    if len(shown) > most:
        shown = f"{shown[: most // 2]}…{shown[-((most - 1) // 2) :]}"
    return shown.replace("$", r"\$")


def legend_below(ax: Axes, entries: dict[str, Any], columns: int = 2, drop: float = 3.5) -> None:
    """Put a legend of labels and artists under the axes, `drop` lines of text down."""
    ax.legend(
        list(entries.values()),
        list(entries),
        loc="upper center",
        bbox_to_anchor=(0.5, 0),
        borderaxespad=drop * 1.3,
        borderpad=0,
        columnspacing=1.2,
        handletextpad=0.5,
        ncols=columns,
        frameon=False,
        fontsize="small",
    )


def colour_bar(ax: Axes, colours: ScalarMappable, measure: str, **options: Any) -> None:
    """Put a colour bar beside the axes. It keeps to the top of a very tall figure."""
    share = min(0.9, 2.5 * ax.figure.dpi / ax.bbox.height)
    beside = ax.inset_axes((1.03, max(1 - share, 0.5) - share / 2 * (share > 0.5), 0.03, share))
    bar = ax.figure.colorbar(colours, cax=beside, **options)
    bar.set_label(measure, fontsize="small")
    bar.ax.tick_params(labelsize="small")


def in_percent(ax: Axes) -> None:
    """Mark both axes as shares."""
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter(PercentFormatter(1, decimals=0))
    ax.grid(axis="y", color=GREY, alpha=0.25)


def counted(count: int, noun: str, plural: str = "") -> str:
    """Return a count with its noun.

    >>> counted(1, "level"), counted(1024, "patch", "patches")
    ('1 level', '1,024 patches')
    """
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def sides(shape: tuple[int, ...]) -> str:
    """Write the shape of a grid."""
    return " \u00d7 ".join(f"{side:,}" for side in shape)
