"""Write an experiment's tables and figures, each whole or not at all."""

from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from convac.data.atomic import replacing

_DPI = 150


def save_table(table: pd.DataFrame, path: Path) -> None:
    with replacing(path) as scratch:
        table.to_csv(scratch, index=False)


def save_figure(figure: Figure, path: Path) -> None:
    with replacing(path) as scratch:
        figure.savefig(scratch, dpi=_DPI)
