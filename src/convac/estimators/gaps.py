"""Let a classifier use the gaps that say something, without misreading those that do not.

A column whose gaps depend on the class gets one more level, "absent". But a cell that is lost at
random later must stay marginalised. So a row's gaps are read as "absent" only if their pattern is
likelier to be one from training than to come from cells dropped at some unknown rate.
"""

from collections.abc import Sequence
from typing import final

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import betaln, chdtrc, xlogy
from torch import Tensor, nn

_MOST_PATTERNS = 64
_SIGNIFICANCE = 0.01


def telling_gaps(gaps: NDArray[np.bool_], labels: NDArray[np.int64]) -> NDArray[np.bool_]:
    """Return which columns' gaps depend on the class, by a G-test corrected for their number."""
    sizes = np.bincount(labels)
    absent = np.stack([gaps[labels == label].sum(0) for label in np.flatnonzero(sizes)])
    sizes = sizes[sizes > 0, None]
    statistic = np.zeros(gaps.shape[1])
    for counts in (absent, sizes - absent):
        expected = (sizes * counts.sum(0) / len(labels)).clip(min=1e-300)
        statistic += 2 * xlogy(counts, counts / expected).sum(0)
    chance = chdtrc(max(len(sizes) - 1, 1), statistic.clip(min=0))
    telling: NDArray[np.bool_] = chance * max(gaps.any(0).sum(), 1) < _SIGNIFICANCE
    return telling


@final
class Gaps(nn.Module):
    """Replaces the gaps of familiar patterns by the level "absent", in the columns that have it.

    Attributes:
        absent: (N,) that level, or -1 for a column without it.
        slopes, offsets: (N, P) and (P,): the log-probability of a row's gaps under each of P
            training patterns is `gaps @ slopes + offsets`.
    """

    absent: Tensor
    slopes: Tensor
    offsets: Tensor
    by_chance: Tensor

    def __init__(self, absent: Tensor, slopes: Tensor, offsets: Tensor) -> None:
        super().__init__()
        if absent.ndim != 1 or offsets.ndim != 1 or slopes.shape != (len(absent), len(offsets)):
            raise ValueError(f"gap patterns of shape {tuple(slopes.shape)} do not fit the columns")
        count = np.arange(len(absent) + 1)
        by_chance = torch.tensor(betaln(count + 1, count[::-1] + 1)).float()
        self.register_buffer("absent", absent.float())
        self.register_buffer("slopes", slopes.float())
        self.register_buffer("offsets", offsets.float())
        self.register_buffer("by_chance", by_chance, persistent=False)

    @classmethod
    def of(
        cls, gaps: NDArray[np.bool_], telling: NDArray[np.bool_], levels: Sequence[int]
    ) -> "Gaps":
        """Model the (n, N) training gaps: their commonest patterns, and independent ones."""
        packed = np.ascontiguousarray(np.packbits(gaps, axis=1))
        keys = packed.view(f"V{packed.shape[1]}").ravel()
        _, first, counts = np.unique(keys, return_index=True, return_counts=True)
        common = np.argsort(-counts, kind="stable")[:_MOST_PATTERNS]
        rate = (gaps.sum(0) + 0.5) / (len(gaps) + 1)
        chances = np.vstack([0.98 * gaps[first[common]] + 0.02 * rate, rate])
        rest = len(gaps) - counts[common].sum() + (counts[common] == 1).sum() + 1
        shares = np.append(counts[common], rest) / (counts[common].sum() + rest)
        slopes = (np.log(chances) - np.log1p(-chances)).T.copy()
        offsets = np.log(shares) + np.log1p(-chances).sum(1)
        return cls(*map(torch.from_numpy, (np.where(telling, levels, -1), slopes, offsets)))

    def forward(self, codes: Tensor) -> Tensor:
        gaps = codes.isnan()
        familiar = (gaps.float() @ self.slopes + self.offsets).logsumexp(1)
        is_read = (familiar > self.by_chance[gaps.sum(1)])[:, None] & (self.absent >= 0)
        return torch.where(gaps & is_read, self.absent, codes)
