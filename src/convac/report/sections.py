"""The parts that a report is made of, and how it writes numbers and lists."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import final

from convac.report.rendering import Drawing


@final
@dataclass
class Section:
    """One topic. All of its text is plain, and is escaped by the page."""

    title: str
    summary: list[str] = field(default_factory=list)
    """Its main findings, which open the report."""
    paragraphs: list[str] = field(default_factory=list)
    code: str = ""
    figures: dict[str, Drawing] = field(default_factory=dict)
    """By caption."""
    table: list[list[str]] = field(default_factory=list)
    """Rows of cells, the header first."""


def in_prose(items: Sequence[str]) -> str:
    """Join items as in a sentence.

    >>> in_prose(["a"]), in_prose(["a", "b", "c"])
    ('a', 'a, b and c')
    """
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def quoted(name: object) -> str:
    """Put a user's name for a class or a column in quotation marks."""
    return f"\u201c{name}\u201d"
