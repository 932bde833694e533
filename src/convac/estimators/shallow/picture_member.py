"""The shallow member of a density of pictures: how it reads levels, and which gaps it fills."""

from dataclasses import dataclass
from typing import final

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from convac.aliases import Floats, Inputs, Mask
from convac.data.columns.column import Column
from convac.estimators.conditional import LEAST_DEVIATION, Conditional, GaussianTerms
from convac.estimators.shallow.scale import Scale
from convac.model.factor_mixture import FactorMixture, Factors

_NEIGHBOURS, _DISTANCES = (6, 3, 1), (2, 4)
"""A gap has at least so many of its eight neighbours; or else a pixel within such a distance."""
SURROUNDINGS = len(_NEIGHBOURS) + len(_DISTANCES) + 1
_CLEAR_SHARE = 0.6
"""The mixture draws a row's gaps if it has over this share in their fills. Where the members are
level, as on textures, the deep networks' detail is worth more."""


@final
@dataclass(frozen=True, eq=False)
class PictureMember:
    """A mixture that fills and draws pictures, and has no part in their likelihood."""

    mixture: FactorMixture
    scale: Scale
    """From pixels to the mixture's values."""
    values: Tensor
    """(levels,) each level's mean on that scale."""
    fill_shares: Tensor
    """(SURROUNDINGS,) its share beside the deep networks, in the fill of each kind of gap."""
    grain: Tensor
    """The share of the noise's deviation that a draw keeps. The rest stands for detail that is not
    independent, and would come out as speckle."""
    quantiles: Tensor
    tones: Tensor
    """(K,) rising drawn values, and the pixels that they become. This makes each tone as common as
    it was in training, so that a plain background stays plain."""

    def factors(self, levels: Inputs) -> Factors:
        return self.mixture.factors(values_of(levels, self.values))

    def conditional(
        self, pixel: Column, levels: Inputs, gaps: Mask, only_means: bool
    ) -> Conditional:
        """Return one Gaussian for each of the marked gaps. With `only_means` it has no spread."""
        factors, own = self.factors(levels), torch.from_numpy(gaps)
        means = self.mixture.means(factors).clamp_(self.values[0], self.values[-1])
        means = means.masked_select(own).double()[:, None]
        deviations = torch.full_like(means, LEAST_DEVIATION)
        if not only_means:
            deviations += self.mixture.variances(factors).masked_select(own).sqrt()[:, None]
        terms = GaussianTerms(torch.ones_like(means), means, deviations, self.scale)
        return Conditional(pixel, np.broadcast_to(0.0, (len(means), pixel.levels)), [terms])

    def shares(self, levels: Inputs, shape: tuple[int, ...]) -> Floats:
        """Return the member's share in the fill of each of the (rows, values)."""
        return self.fill_shares[surroundings(levels, shape)].numpy()

    def draws_better(self, levels: Inputs, shape: tuple[int, ...]) -> Mask:
        """Return which rows' gaps the member should draw."""
        rows = levels.reshape(len(levels), -1)
        leads = (self.shares(levels, shape) - _CLEAR_SHARE) * (rows != rows)
        return np.asarray(leads.sum(1) > 0)

    def draw(self, levels: Inputs, generator: torch.Generator) -> Floats:
        """Return (rows, values) pixels. Those that are present are drawn too, and mean nothing."""
        drawn = self.mixture.draw(self.factors(levels), float(self.grain), generator)
        return np.asarray(np.interp(drawn, self.quantiles, self.tones))


def values_of(levels: Inputs, values: Tensor) -> Tensor:
    """Look levels up, as (rows, values). A gap stays one."""
    index = torch.from_numpy(levels).flatten(1).nan_to_num(len(values)).int()
    table = functional.pad(values, (0, 1), value=torch.nan)
    return table.index_select(0, index.flatten()).view(index.shape)


def surroundings(levels: Inputs, shape: tuple[int, ...]) -> Tensor:
    """Return how far each of the (rows, values) is from what is present, from 0 for amid it."""
    present = ~torch.from_numpy(levels).reshape(-1, *shape).isnan().all(3)
    totals = functional.pad(present, (1, 0, 1, 0)).cumsum(1).cumsum(2)

    def within(distance: int) -> Tensor:
        counts = totals
        for axis, side in enumerate(shape[:2], 1):
            starts, ends = (torch.arange(side) + step for step in (-distance, distance + 1))
            first, last = (counts.index_select(axis, at.clamp(0, side)) for at in (starts, ends))
            counts = last - first
        return counts

    lacks = [within(1) < least for least in _NEIGHBOURS] + [within(far) == 0 for far in _DISTANCES]
    return torch.stack(lacks).sum(0).flatten(1).repeat_interleave(shape[2], 1)
