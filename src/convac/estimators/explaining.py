"""Why a model predicts what it does, and which measurement would tell it most."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from scipy.special import comb, logsumexp, rel_entr

from convac.aliases import Floats, Mask
from convac.data.encodings.encoding import Readings, Samples
from convac.data.encodings.table import TableEncoding
from convac.estimators.base import Estimator
from convac.estimators.joint import Joint, mixed
from convac.structure.regions import Indices

_MOST_EXACT = 10
"""Up to so many columns, every subset of them is asked."""
_SUBSETS = 256
"""Past that, about so many are: along pairs of opposite orders of the columns, at least one."""
_REGIONS = 7
"""An image is cut into at most so many regions a side."""
_CHUNK_VALUES = 2**19
_TARGET_BINS = 12


class Explaining(Estimator):
    """The questions that a classifier and a regressor both answer."""

    def explain(self, X: Any) -> Samples:
        """Return each cell's Shapley share of its row's prediction, like `X`.

        A cell that is left out is integrated out, so no background data is needed. The shares sum
        to the log-odds of the predicted class, or to the predicted mean, less that of the prior.
        They are exact for up to ten columns, and sampled for more. An image's are those of its
        regions, spread over their pixels. A gap gets 0, unless the model found its column's gaps
        informative.
        """
        joint = self._joint
        return joint.encoding.laid_out(
            X, shapley_shares(joint, joint.encoding.read(X, None, joint.not_known))
        )

    def next_measurement(self, X: Any, costs: Mapping[Any, float] | None = None) -> Samples:
        """Return each gap's expected information about the target in nats, like `X`; 0 elsewhere.

        `costs` divides that of some columns by what they cost to measure; the others cost 1.
        """
        joint = self._joint
        if not isinstance(table := joint.encoding, TableEncoding):
            raise ValueError("next_measurement is for the columns of a table, and not for images")
        prices = np.ones(len(table.columns))
        for label, cost in dict(costs or {}).items():
            if not (isinstance(cost, int | float | np.number) and cost > 0):
                raise ValueError(
                    f"the cost of {label!r:.60} must be a number above 0, not {cost!r:.60}"
                )
            prices[table.position(label)] = cost
        gains = expected_information(joint, table.read(X, None, joint.not_known))
        return table.laid_out(X, gains / prices[list(table.leaves)])


def shapley_shares(joint: Joint, readings: Readings) -> Floats:
    """Return the share of each of the (rows, inputs)."""
    players, rows = _players(joint), len(readings.inputs)
    count, playing = (
        int(players.max()) + 1,
        readings.inputs >= 0 if readings.values.size else ~np.isnan(readings.inputs),
    )
    if joint.network and joint.network.gaps:
        playing |= np.isnan(readings.inputs) & (joint.network.gaps.absent >= 0).cpu().numpy()
    chosen = joint.log_classes(readings).argmax(1) if joint.network else np.zeros(rows, int)

    def worth(subsets: int, members: Callable[[Indices], Mask]) -> Floats:
        """Return the (subsets, rows) predictions. Rows follow each other, to share their gaps."""
        found, step = np.empty(subsets * rows), 1 + _CHUNK_VALUES // players.size
        for start in range(0, len(found), step):
            subset, row = np.divmod(np.arange(start, min(start + step, len(found))), rows)
            part = readings.take(row).without(
                ~members(subset)[:, players] & playing[row], joint.not_known
            )
            found[start : start + step] = _prediction(joint, part, chosen[row])
        return found.reshape(subsets, rows)

    if count <= _MOST_EXACT:
        inside = (np.arange(2**count)[:, None] >> np.arange(count)) % 2 == 1
        others = inside.sum(1, keepdims=True) - inside
        weights = np.where(inside, 1, -1) / (count * comb(count - 1, others))
        shares = worth(2**count, inside.__getitem__).T @ weights
    else:
        random, shares = np.random.default_rng(0), np.zeros((rows, count))
        orders = [random.permutation(count) for _ in range(max(1, _SUBSETS // (2 * count)))]
        for ranks in (each for order in orders for each in (order, count - 1 - order)):
            gains = np.diff(worth(count + 1, lambda size: ranks < size[:, None]), axis=0)  # noqa: B023
            shares += gains[ranks].T / (2 * len(orders))
    flat, playing = players.ravel(), playing.reshape(rows, players.size)
    sizes = (
        np.stack([playing[:, flat == each].sum(1) for each in range(count)], 1)
        if count < len(flat)
        else 1
    )
    return np.asarray(np.where(playing, (shares / np.maximum(sizes, 1))[:, flat], 0))


def _players(joint: Joint) -> Indices:
    """Return the player of each of one sample's inputs: its column, or its region of the image."""
    if len(shape := joint.encoding.shape) == 1:
        return np.arange(shape[0])
    down, across = (np.arange(side) // math.ceil(side / _REGIONS) for side in shape[:2])
    return np.broadcast_to((down[:, None] * (across[-1] + 1) + across)[..., None], shape)


def _prediction(joint: Joint, readings: Readings, chosen: Indices) -> Floats:
    if joint.target:
        return joint.predict(readings, lambda each, _: each.estimate("mean"))
    logs = joint.log_classes(readings)
    is_chosen = np.arange(logs.shape[1]) == chosen[:, None]
    others = logsumexp(np.where(is_chosen, -np.inf, logs), 1) if logs.shape[1] > 1 else 0
    return np.asarray(logs[is_chosen] - others)


def expected_information(joint: Joint, readings: Readings) -> Floats:
    """Return the mutual information of the target with each (row, leaf) gap, given its row.

    Each outcome that a gap could have is put in its place, and the answers are compared.
    """
    gaps, weights = np.isnan(readings.values), joint.shallow.fill_weights.numpy()
    gains, known = np.zeros(gaps.shape), readings.without(gaps)
    shares = np.arange(1, _TARGET_BINS) / _TARGET_BINS
    edges = (
        joint.predict(readings, lambda each, _: each.quantiles(shares)) if joint.target else None
    )
    for cells, rows, parts in joint.member_conditionals(known, gaps):
        leaf, column = cells.start, parts[0].column
        if column.fillable.sum() < 2:
            continue
        values, chances = mixed(parts, weights[leaf % len(weights)][None]).outcomes()
        rows = rows[gaps[rows, leaf]]
        measured = readings.take(repeated := rows.repeat(values.shape[1]))
        measured.values[:, leaf], measured.inputs[:, leaf] = (
            values.ravel(),
            column.score(values.ravel())[0],
        )
        if edges is None:
            answers = np.exp(joint.log_classes(measured))
        else:
            below = joint.predict(measured, lambda each, at: each.below(edges[repeated[at]]))
            answers = np.diff(below, prepend=0, append=1).clip(min=0)
        answers = answers.reshape(*values.shape, -1)
        mean = np.einsum("rq,rqk->rk", chances, answers)[:, None] + 1e-300
        gains[rows, leaf] = (chances * rel_entr(answers, mean).sum(2)).sum(1).clip(min=0)
    return gains
