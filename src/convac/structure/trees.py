"""Turn the trees that users write into regions, without recursion."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from convac.structure.checks import MAX_CONVOLUTIONS, MAX_DEPTH, MAX_PATCHES, integer
from convac.structure.regions import Regions

_BRANCHES = (list, tuple, range, np.ndarray)
_END = object()


def flatten(tree: Sequence[Any]) -> list[list[int]]:
    """Return the windows of nested lists of patch numbers, in the form `tree_regions` takes."""
    if not isinstance(tree, _BRANCHES):
        raise ValueError(f"a tree is nested lists of patch numbers, not {tree!r}")
    windows: list[list[int]] = []  # window i is written ~i until the patches are counted
    seen: set[int] = set()
    stack: list[tuple[Iterator[Any], list[int]]] = [(iter(tree), [])]
    while stack:
        items, window = stack[-1]
        item = next(items, _END)
        if item is _END:
            if not window:
                raise ValueError("the tree holds an empty list")
            stack.pop()
            windows.append(window)
            integer("the number of windows", len(windows), most=MAX_CONVOLUTIONS)
            if stack:
                stack[-1][1].append(~(len(windows) - 1))
        elif isinstance(item, _BRANCHES):
            stack.append((iter(item), []))
            integer("the nesting of the tree", len(stack), most=MAX_DEPTH)
        else:
            patch = integer("a patch number", item, least=0, most=MAX_PATCHES - 1)
            if patch in seen:
                raise ValueError(f"the tree repeats patch {patch}")
            seen.add(patch)
            window.append(patch)
    if max(seen) >= len(seen):
        missed = min(set(range(len(seen))) - seen)
        raise ValueError(f"the tree misses patch {missed}: list each of 0 to {max(seen)} once")
    return [[item if item >= 0 else len(seen) + ~item for item in window] for window in windows]


def tree_regions(leaves: int, windows: Sequence[Sequence[int]]) -> Regions:
    """Check and build a tree in which window `i` makes region `leaves + i`."""
    if not windows or not all(len(window) for window in windows):
        raise ValueError("a tree needs at least one window, and no window may be empty")
    splits = [
        [[(integer("a child", child, 0, region - 1), place) for place, child in enumerate(window)]]
        for region, window in enumerate(windows, leaves)
    ]
    uses = Counter(child for (split,) in splits for child, _ in split)
    for region in range(leaves + len(windows) - 1):
        if uses[region] != 1:
            fault = "repeats" if uses[region] else "misses"
            raise ValueError(
                f"the tree {fault} {'patch' if region < leaves else 'region'} {region}"
            )
    return Regions.from_splits(leaves, splits)
