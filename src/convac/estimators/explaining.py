"""Why a model predicts what it does, and which measurement would tell it most."""

import dataclasses
import math
from typing import NamedTuple

import numpy as np

from convac.aliases import Floats, Mask
from convac.data.encodings.encoding import Readings
from convac.estimators.conditional import mixed
from convac.estimators.joint import Joint
from convac.estimators.special import entr, logsumexp
from convac.structure.regions import Indices

_MOST_EXACT = 10
"""Up to so many columns, every subset of them is asked."""
SUBSETS = 256
"""By default, past that, about so many are: along pairs of opposite orders of the columns."""
_MOST_TEAMS = 4
"""Past that, too, a regressor's members are split into teams, each with its own orders."""
_REGIONS = 7
"""An image is cut into at most so many regions a side."""
_CHUNK_VALUES = 2**19
"""Of the inputs that are built at once, which bounds the memory."""
_TARGET_BINS = 12
"""A regressor's information is about which of so many equally likely ranges the target is in."""
_FEW_OUTCOMES, _MANY_OUTCOMES = (16, 8), (256, 32)
"""The most levels of a gap that are tried, and else how many quantiles. Up to `_MOST_EXACT`
columns afford many."""


def shapley_shares(joint: Joint, readings: Readings, subsets: int = SUBSETS) -> Floats:
    """Return the share of each of the (rows, inputs)."""
    rows, players = len(readings.inputs), _players(joint)
    chosen = joint.log_classes(readings).argmax(1) if joint.network else np.zeros(rows, int)
    game = _Game(joint, readings, players, _playing(joint, readings), chosen)
    is_exact = game.player_count <= max(_MOST_EXACT, math.log2(subsets))
    shares = _exact_shares(game) if is_exact else _sampled_shares(game, subsets)
    owners, playing = players.ravel(), game.playing.reshape(rows, players.size)
    if game.player_count < players.size:  # a region's share is spread over its pixels
        shares /= (playing @ np.eye(game.player_count)[owners]).clip(min=1)
    return np.asarray(np.where(playing, shares[:, owners], 0))


class _Game(NamedTuple):
    """Each row's prediction, as a function of which players are shown to the model."""

    joint: Joint
    readings: Readings
    players: Indices
    """The player of each of one sample's inputs."""
    playing: Mask
    """Which of the samples' inputs say anything."""
    chosen: Indices
    """The class whose log-odds are explained, in each row."""

    @property
    def player_count(self) -> int:
        return int(self.players.max()) + 1

    def worth(self, subsets: Mask) -> Floats:
        """Return the (subsets, rows) predictions, for (subsets, players) masks of who is shown."""
        rows, step = len(self.chosen), 1 + _CHUNK_VALUES // self.players.size
        found = np.empty(len(subsets) * rows)
        for start in range(0, len(found), step):
            # A subset's rows follow each other, since Gaussians pay for each pattern of gaps.
            subset, row = np.divmod(np.arange(start, min(start + step, len(found))), rows)
            hidden = ~subsets[subset][:, self.players] & self.playing[row]
            shown = self.readings.take(row).without(hidden, self.joint.not_known)
            found[start : start + step] = _prediction(self.joint, shown, self.chosen[row])
        return found.reshape(len(subsets), rows)

    def ends(self) -> Floats:
        """Return the (2, rows) predictions from no player, and from all."""
        return self.worth(np.array([[False], [True]]).repeat(self.player_count, 1))


def _exact_shares(game: _Game) -> Floats:
    """Return the (rows, players) shares by Shapley's formula, as a weighted sum over subsets."""
    count = game.player_count
    subsets = (np.arange(2**count)[:, None] >> np.arange(count)) % 2 == 1
    others = subsets.sum(1, keepdims=True) - subsets
    ways = np.array([math.comb(count - 1, size) for size in range(count)], float)
    weights = np.where(subsets, 1, -1) / (count * ways[others])
    step = 2**_MOST_EXACT  # bounds the memory
    parts = (slice(at, at + step) for at in range(0, len(subsets), step))
    return np.asarray(sum(game.worth(subsets[own]).T @ weights[own] for own in parts))


def _sampled_shares(game: _Game, subsets: int) -> Floats:
    """Return the (rows, players) mean gains as the players are shown one by one, in some orders.

    An order and its opposite together are exact for whatever players do alone or in pairs.
    """
    count, teams = game.player_count, _teams(game.joint)
    orders = _orders(count, len(teams) * max(1, subsets // (2 * count * len(teams))))
    shares = np.zeros((len(game.chosen), count))
    for team, own_orders in zip(teams, np.split(orders, len(teams)), strict=True):
        own = game._replace(joint=team)
        empty, full = own.ends()
        for ranks in np.vstack([own_orders, count - 1 - own_orders]):
            path = np.vstack([empty, own.worth(ranks < np.arange(1, count)[:, None]), full])
            shares += np.diff(path, axis=0)[ranks].T / (2 * len(orders))
    if len(teams) > 1:  # the whole's prediction is nearly, but not quite, the mean of the teams'
        empty, full = game.ends()
        sizes = np.abs(shares) / (np.abs(shares).sum(1, keepdims=True) + np.finfo(float).tiny)
        shares += sizes * (full - empty - shares.sum(1))[:, None]
    return shares


def _orders(players: int, count: int) -> Indices:
    """Return the players' (count, players) ranks in some random orders, the same for all rows.

    Over these and their opposites, each player's ranks are spread evenly (a Latin hypercube).
    """
    random, shape = np.random.default_rng(0), (count, players)
    from_middle = random.random(shape).argsort(0) + random.random(shape)
    return np.asarray((from_middle * random.choice([-1, 1], shape)).argsort(1).argsort(1))


def _teams(joint: Joint) -> list[Joint]:
    """Split a regressor's mixtures and trees into equal teams. A classifier stays whole."""
    shallow = joint.shallow
    sizes = len(shallow.gaussians), *(len(each.log_weights) for each in shallow.forests)
    count = max(n for n in range(1, _MOST_TEAMS + 1) if math.gcd(*sizes) % n == 0)
    if not joint.target or count == 1:
        return [joint]
    teams = []
    for own in (slice(team, None, count) for team in range(count)):
        forests = tuple(each.select(own) for each in shallow.forests)
        members = dataclasses.replace(shallow, gaussians=shallow.gaussians[own], forests=forests)
        teams.append(dataclasses.replace(joint, shallow=members))
    return teams


def _playing(joint: Joint, readings: Readings) -> Mask:
    """Return which inputs say anything: the usable values, and gaps that are informative."""
    gaps = np.isnan(readings.inputs)
    if joint.network and joint.network.gaps:
        is_informative = (joint.network.gaps.absent >= 0).cpu().numpy()
        return np.asarray(np.where(gaps, is_informative, readings.inputs != joint.not_known))
    return ~gaps


def _players(joint: Joint) -> Indices:
    """Return the player of each of one sample's inputs: its column, or its region of the image."""
    if len(shape := joint.encoding.shape) == 1:
        return np.arange(shape[0])
    down, across = (np.arange(side) // math.ceil(side / _REGIONS) for side in shape[:2])
    return np.broadcast_to((down[:, None] * (across[-1] + 1) + across)[..., None], shape)


def _prediction(joint: Joint, readings: Readings, chosen: Indices) -> Floats:
    """Return a regressor's mean, or the log-odds of each row's chosen class."""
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
    outcomes = _MANY_OUTCOMES if gaps.shape[1] <= _MOST_EXACT else _FEW_OUTCOMES
    gains, edges = np.zeros(gaps.shape), np.zeros((len(gaps), _TARGET_BINS - 1))
    if joint.target:
        shares, asked = np.arange(1, _TARGET_BINS) / _TARGET_BINS, gaps.any(1)
        edges[asked] = joint.predict(readings.take(asked), lambda each, _: each.quantiles(shares))
    for cells, rows, parts in joint.member_conditionals(readings.without(gaps), gaps):
        leaf, column = cells.start, parts[0].column
        if column.levels < 2:
            continue
        values, chances = mixed(parts, weights[leaf % len(weights)][None]).outcomes(*outcomes)
        rows = rows[gaps[rows, leaf]]
        repeated = rows.repeat(values.shape[1])
        measured = readings.take(repeated)
        measured.values[:, leaf] = values.ravel()
        measured.inputs[:, leaf] = column.score(values.ravel())[0]
        answers = _answers(joint, measured, edges[repeated]).reshape(*values.shape, -1)
        before = entr(np.einsum("ro,rok->rk", chances, answers)).sum(1)
        after = (chances * entr(answers).sum(2)).sum(1)
        gains[rows, leaf] = (before - after).clip(min=0)
    return gains


def _answers(joint: Joint, readings: Readings, edges: Floats) -> Floats:
    """Return the chances of the classes, or of the target's ranges between each row's edges."""
    if joint.target:
        return joint.predict(readings, lambda each, rows: each.between(edges[rows]))
    return np.exp(joint.log_classes(readings))
