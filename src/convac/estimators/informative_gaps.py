"""Let a classifier use the gaps that say something, without misreading those that do not.

A column whose gaps depend on the class gets one more level, "absent". But a cell may also be lost
at random. If a row loses its cells at a rate r, a gap in such a column has the probability
r + (1 - r) p(absent), and that is its feature. The row's other gaps tell r.
"""

from collections.abc import Sequence
from typing import final

import numpy as np
import torch
from torch import Tensor, nn

from convac.aliases import Mask
from convac.data.columns.column import NOT_KNOWN
from convac.structure.regions import Indices

_SIGNIFICANCE = 0.01
"""The chance that a table whose gaps fall at random gets any informative column."""
_MOST_PATTERNS = 64
"""Rarer patterns of gaps than these count as independent gaps."""
_OWN = 0.98
"""How closely a row follows the pattern of gaps that it belongs to."""
_RATES = torch.arange(0.05, 1, 0.1, dtype=torch.float64)
_INTACT = 0.9
"""The prior chance that a row has lost nothing, but for about one stray cell."""
NO_LOSS, FULL_LOSS = 0.05, 0.65
"""Between these estimated rates, the rate that is used rises from 0 to 1. So a row like those of
training is read as they were; and since cells are often lost in blocks, a bare row errs to caution.
"""


def informative_gaps(gaps: Mask, labels: Indices) -> Mask:
    """Return which columns' gaps depend on the class, by a G-test corrected for their number."""
    from scipy.special import chdtrc, xlogy  # slow to import

    sizes = np.bincount(labels)
    absent = np.stack([gaps[labels == label].sum(0) for label in np.flatnonzero(sizes)])
    sizes = sizes[sizes > 0, None]
    statistic = np.zeros(gaps.shape[1])
    for counts in (absent, sizes - absent):
        expected = (sizes * counts.sum(0) / len(labels)).clip(min=1e-300)
        statistic += 2 * xlogy(counts, counts / expected).sum(0)
    chance = chdtrc(max(len(sizes) - 1, 1), statistic.clip(min=0))
    return np.asarray(chance * max((gaps.any(0) & ~gaps.all(0)).sum(), 1) < _SIGNIFICANCE)


@final
class Gaps(nn.Module):
    """How gaps arose in training, and the rate at which a row has lost cells beyond that.

    Attributes:
        absent: (N,) the level of a gap, or -1 for a column without one.
        chances, shares: (P, N) the chance of a gap in each of P patterns, and (P,) their shares.
        log_gap, log_value, log_prior, rates: The same for H hypotheses, each a pattern and a rate
            of loss, as (N, H), (N, H), (H,) and (H,).
    """

    absent: Tensor
    log_gap: Tensor
    log_value: Tensor
    log_prior: Tensor
    rates: Tensor

    def __init__(self, absent: Tensor, chances: Tensor, shares: Tensor) -> None:
        super().__init__()
        fits = absent.ndim == shares.ndim == 1 and chances.shape == (len(shares), len(absent))
        if not (fits and chances.min() > 0 and chances.max() < 1 and shares.min() > 0):
            raise ValueError(f"gap patterns of shape {tuple(chances.shape)} do not fit the columns")
        stored = {"absent": absent.float(), "chances": chances, "shares": shares}
        lost = torch.cat([_RATES.new_tensor([1 / (len(absent) + 1)]), _RATES])
        prior = torch.cat([_RATES.new_tensor([_INTACT]), _RATES * 0 + (1 - _INTACT) / len(_RATES)])
        kept = ((1 - lost[:, None, None]) * (1 - chances)).flatten(0, 1).T
        derived = {
            "log_gap": (-kept).log1p(),
            "log_value": kept.log(),
            "log_prior": (prior[:, None] * shares).log().flatten(),
            "rates": torch.cat([lost[:1] * 0, _RATES]).repeat_interleave(len(shares)),
        }
        for name, tensor in (stored | derived).items():
            self.register_buffer(name, tensor, persistent=name in stored)

    @classmethod
    def of(cls, gaps: Mask, informative: Mask, levels: Sequence[int]) -> "Gaps":
        """Model the (n, N) training gaps: their commonest patterns, and independent ones."""
        packed = np.ascontiguousarray(np.packbits(gaps, axis=1))
        keys = packed.view(f"V{packed.shape[1]}").ravel()
        _, first, counts = np.unique(keys, return_index=True, return_counts=True)
        common = np.argsort(-counts, kind="stable")[:_MOST_PATTERNS]
        rate = (gaps.sum(0) + 0.5) / (len(gaps) + 1)
        chances = np.vstack([_OWN * gaps[first[common]] + (1 - _OWN) * rate, rate])
        rest = len(gaps) - counts[common].sum() + (counts[common] == 1).sum() + 1
        shares = np.append(counts[common], rest) / (counts[common].sum() + rest)
        return cls(*map(torch.from_numpy, (np.where(informative, levels, -1), chances, shares)))

    def marked(self, x: Tensor) -> Tensor:
        """Return (batch, N) levels with each informative gap as "absent"."""
        return torch.where(x.isnan() & (self.absent >= 0), self.absent, x)

    def loss_rate(self, x: Tensor) -> Tensor:
        """Return each row's rate of loss. A row with nothing in it has lost all."""
        gaps, values = x.isnan().double(), (x > NOT_KNOWN).double()
        posterior = (gaps @ self.log_gap + values @ self.log_value + self.log_prior).softmax(1)
        rate = ((posterior @ self.rates - NO_LOSS) / (FULL_LOSS - NO_LOSS)).clamp(0, 1)
        return torch.where(values.any(1) | (x.shape[1] == 1), rate, 1.0)
