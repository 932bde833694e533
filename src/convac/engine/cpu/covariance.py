"""Hand Gaussians with covariance to the Cholesky kernel. `engine.covariance` gives the shapes."""

import math
from typing import Any, final

import numpy as np
import torch
from torch import Tensor

from convac.engine.cpu.cholesky import GRADIENTS, LOGS, MOMENTS, REGRESSION, cholesky_kernel
from convac.engine.cpu.doubles import DOUBLES

_UNUSED = np.empty((1, 1))
"""In place of an array that a job neither reads nor writes."""


@final
class LaneGaussians:
    """The parameters as (N, vectors, ..., lanes). Spare lanes repeat the last feature."""

    def __init__(self, mean: Tensor, covariance: Tensor) -> None:
        self.leaves, self.size, self.features = mean.shape
        shared = (self.leaves, self.size, self.size, 1)
        if covariance.shape not in (shared, (*shared[:3], self.features)):
            raise ValueError(f"covariances of shape {tuple(covariance.shape)} do not fit the means")
        self.vectors = math.ceil(self.features / DOUBLES)
        lanes = np.minimum(np.arange(self.vectors * DOUBLES), self.features - 1)
        self.mean = _by_vector(mean, lanes)
        is_shared = covariance.shape == shared
        self.covariance = _by_vector(covariance, np.zeros(DOUBLES, int) if is_shared else lanes)

    def logs(self, values: Tensor) -> Tensor:
        logs = np.empty((self.leaves, len(values), self.vectors, DOUBLES))
        self._run(LOGS, values, logs.swapaxes(1, 2), _UNUSED, _UNUSED)
        return torch.from_numpy(self._by_feature(logs).swapaxes(0, 1))

    def gradients(self, values: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
        """Return the gradients of the weighted sum of `logs`, with a covariance per feature."""
        padded = np.zeros((self.leaves, len(values), self.vectors * DOUBLES))
        padded[..., : self.features] = weights.detach().numpy().swapaxes(0, 1)
        by_row = padded.reshape(*padded.shape[:2], self.vectors, DOUBLES).swapaxes(1, 2)
        by_mean = np.zeros_like(self.mean)
        halves = np.zeros((self.leaves, self.vectors, self.size, self.size, DOUBLES))
        self._run(GRADIENTS, values, by_row, by_mean, halves)
        by_mean, halves = (self._by_feature(np.moveaxis(each, 1, -2)) for each in (by_mean, halves))
        # The kernel gave twice each entry in one triangle, and so twice the diagonal.
        both = (halves + halves.swapaxes(1, 2)) * (0.5 - np.eye(self.size)[..., None] / 4)
        return torch.from_numpy(by_mean), torch.from_numpy(both)

    def moments(self, values: Tensor) -> tuple[Tensor, Tensor]:
        found = np.zeros((2, self.leaves, len(values), self.size, self.vectors, DOUBLES))
        self._run(MOMENTS, values, _UNUSED, *np.moveaxis(found, 4, 2))
        means, variances = torch.from_numpy(self._by_feature(found).swapaxes(1, 2))
        return means, variances.clamp_(min=0)

    def regression(self, values: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        found = np.zeros((3, self.leaves, len(values), self.vectors, DOUBLES))
        self._run(REGRESSION, values, *found.swapaxes(2, 3))
        logs, means, variances = torch.from_numpy(self._by_feature(found).swapaxes(1, 2))
        return logs, means, variances.clamp_(min=0)

    def _by_feature(self, array: Any) -> Any:
        return array.reshape(*array.shape[:-2], self.vectors * DOUBLES)[..., : self.features]

    def _run(self, job: int, values: Tensor, *arrays: Any) -> None:
        """Each of the kernel's three arrays is indexed by leaf, then by vector."""
        if values.shape[1:] != (self.leaves, self.size):  # the kernel checks no bounds
            raise ValueError(
                f"expected {self.leaves} patches of {self.size}: {tuple(values.shape)}"
            )
        x = np.ascontiguousarray(values.detach().numpy().swapaxes(0, 1), np.float64)
        patterns = np.packbits(np.isnan(x), axis=2).transpose(2, 0, 1)
        order = np.ascontiguousarray(np.lexsort(patterns), np.int64)
        scratch, kernel = np.empty(2 * (self.size + 1) ** 2 * DOUBLES), cholesky_kernel()
        # An array with one vector for a leaf, such as a shared covariance, serves all its vectors.
        layouts = [
            (each.ctypes.data, each.strides[0], each.strides[1] if each.shape[1] > 1 else 0)
            for each in (self.mean, self.covariance, *arrays)
        ]
        sizes, spare = (len(values), self.size, self.vectors), scratch.ctypes.data
        for leaf in range(self.leaves if len(values) else 0):
            rows = order[leaf].ctypes.data, x[leaf].ctypes.data
            for vector in range(self.vectors):
                at = [start + leaf * down + vector * across for start, down, across in layouts]
                kernel(job, *sizes, *rows, *at, spare)


def _by_vector(tensor: Tensor, lanes: Any) -> Any:
    """Return (N, ..., M) as (N, vectors, ..., lanes), given the feature of each lane."""
    array = tensor.detach().numpy().astype(np.float64, copy=False).take(lanes, -1)
    return np.ascontiguousarray(np.moveaxis(array.reshape(*array.shape[:-1], -1, DOUBLES), -2, 1))
