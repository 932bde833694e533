"""Real numbers for the walk, with a scale per channel, so that any weights stay in range."""

import functools
from collections.abc import Iterable, Sequence
from typing import NamedTuple, final

import numpy as np

from convac.aliases import Array
from convac.structure.plan import Weights
from convac.theory.algebras import ListOfRows


class ScaledChannels(NamedTuple):
    """Channel k of a region is `values[k] * 2 ** exponents[k]`. A zero one has exponent -inf."""

    values: Array
    exponents: Array

    @classmethod
    def of(cls, values: Array, exponents: Array | float = 0.0) -> "ScaledChannels":
        """Move powers of two from each channel's values into its exponent."""
        flat = values.reshape(len(values), -1)
        largest = np.maximum(flat.max(axis=1), -flat.min(axis=1))
        shifts = np.frexp(largest)[1]
        return cls(np.ldexp(values.T, -shifts).T, np.where(largest, exponents + shifts, -np.inf))


def absorb(matrix: Array, exponents: Array) -> ScaledChannels:
    """Return `matrix * 2 ** exponents`, which scales its columns, with a scale for each row."""
    mantissas, shifts = np.frexp(matrix)
    powers = np.where(mantissas, shifts + exponents, -np.inf)
    top = powers.max(axis=1)
    return ScaledChannels(
        mantissas * np.exp2(powers - np.where(top > -np.inf, top, 0)[:, None]), top
    )


def require_finite(weights: Array) -> Array:
    """Return a model's weights, or refuse them."""
    if np.iscomplexobj(weights):
        raise ValueError("the model's weights must be real numbers, not complex ones")
    if not np.isfinite(weights).all():
        raise ValueError("the model's weights are not all finite")
    return weights


@final
class RealAlgebra(ListOfRows[ScaledChannels]):
    """A product-pooling network with given weights. The batch axes of its rows broadcast."""

    def __init__(self, weights: Array) -> None:
        self.weights = require_finite(weights)

    def convolve(
        self, groups: Sequence[list[ScaledChannels]], weights: Weights
    ) -> list[ScaledChannels]:
        matrices = weights.block.of(self.weights)
        rows = zip(weights.index.tolist(), *groups, strict=True)
        return [_apply(matrices[number], stacked(parts)) for number, *parts in rows]

    def merge(
        self, summands: Sequence[list[ScaledChannels]], weights: Weights
    ) -> list[ScaledChannels]:
        merged = []
        for number, *parts in zip(weights.index.tolist(), *summands, strict=True):
            exponents = np.stack([part.exponents for part in parts], axis=1)
            shares = absorb(weights.block.of(self.weights)[number], exponents)
            terms = (part.values.T * w for part, w in zip(parts, shares.values.T, strict=True))
            merged.append(ScaledChannels.of(np.asarray(sum(terms)).T, shares.exponents))
        return merged

    def kronecker(self, factors: Sequence[list[ScaledChannels]]) -> list[ScaledChannels]:
        def pair(left: ScaledChannels, right: ScaledChannels) -> ScaledChannels:
            values = left.values[:, None] * right.values[None]
            exponents = np.add.outer(left.exponents, right.exponents).ravel()
            return ScaledChannels(values.reshape(-1, *values.shape[2:]), exponents)

        return [functools.reduce(pair, parts) for parts in zip(*factors, strict=True)]

    def combine(self, rows: Iterable[ScaledChannels], kind: str) -> ScaledChannels:
        product, *others = sorted(rows, key=lambda row: row.values.size)
        for other in others:
            product = ScaledChannels(
                product.values * other.values, product.exponents + other.exponents
            )
        return product


def stacked(groups: Sequence[ScaledChannels]) -> ScaledChannels:
    """Put the channels of several groups one after another."""
    return (
        groups[0]
        if len(groups) == 1
        else ScaledChannels(*map(np.concatenate, zip(*groups, strict=True)))
    )


def _apply(matrix: Array, row: ScaledChannels) -> ScaledChannels:
    scaled = absorb(matrix, row.exponents)
    product = scaled.values @ row.values.reshape(len(row.values), -1)
    return ScaledChannels.of(product.reshape(-1, *row.values.shape[1:]), scaled.exponents)
