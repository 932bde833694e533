"""Features that a neural network computes: a small perceptron, or the user's own module."""

from typing import final

import numpy as np
import torch
from torch import Tensor, nn

from convac.engine.leaves import USE_NAN, Features, Leaves, LogFeatures, refuse
from convac.engine.scaled import Scaled
from convac.engine.transforms import may_hold
from convac.model.features.family import FeatureLayout, Representation
from convac.structure.checks import MAX_WEIGHTS, integer
from convac.structure.regions import Indices

_HIDDEN_UNITS = 32
"""Part of the shapes in a model file, so saved models depend on it."""
_ZERO, _NOT_ZERO = 1e-15, 1e-7
"""A Gram matrix's eigenvalue, relative to its trace, is rounding in float64 below the first, and
is not rounding even in float32 above the second."""


@final
class Learned(Representation):
    """Positive features from a perceptron with one hidden layer. They have no exact integrals."""

    def __init__(self, layout: FeatureLayout, generator: torch.Generator | None = None) -> None:
        super().__init__(layout)
        leaves, size, features = layout.shape()
        count = leaves * (size + features) * _HIDDEN_UNITS
        integer("the size of the representation", count, most=MAX_WEIGHTS)

        def drawn(rows: int, columns: int) -> nn.Parameter:
            return nn.Parameter(torch.randn(leaves, rows, columns, generator=generator) / rows**0.5)

        self.hidden, self.hidden_bias = drawn(size, _HIDDEN_UNITS), drawn(1, _HIDDEN_UNITS)
        self.output, self.output_bias = drawn(_HIDDEN_UNITS, features), drawn(1, features)

    def forward(self, patches: Tensor) -> Leaves:
        remedy = "learned features have no marginal, so inputs must be complete; try 'gaussian'"
        refuse(patches, ~patches.isfinite(), remedy)
        by_leaf = patches.to(self.hidden.dtype).transpose(0, 1)
        hidden = (by_leaf @ self.hidden + self.hidden_bias).tanh()
        return LogFeatures((hidden @ self.output + self.output_bias).transpose(0, 1))

    def gram(self) -> Scaled:
        raise ValueError(
            "this query needs the features' inner products, and learned features have none in "
            "closed form; use another representation, such as 'gaussian'"
        )


@final
class Custom(Representation):
    """A user's module from (batch, N, D) patches to (batch, N, M) features of any sign.

    It may have a method `marginal(patches)`, which returns the features integrated over the values
    that are NaN, and a method `gram()`, which returns their (M, M) or (N, M, M) inner products.
    """

    def __init__(self, layout: FeatureLayout, module: nn.Module) -> None:
        super().__init__(layout)
        self.module = module

    def forward(self, patches: Tensor) -> Leaves:
        refuse(patches, patches.isinf(), USE_NAN)
        marginal = getattr(self.module, "marginal", None)
        if marginal is None:
            refuse(patches, patches.isnan(), "the representation has no marginal(patches) method")
        weight = next(self.module.parameters(), patches)
        compute = marginal if marginal and may_hold(patches.isnan()) else self.module
        features = compute(patches.to(weight.dtype))
        wanted = (*patches.shape[:2], self.layout.features)
        given = tuple(features.shape) if isinstance(features, Tensor) else type(features)
        if given != wanted:
            raise ValueError(
                f"the representation must turn patches of shape {tuple(patches.shape)} into "
                f"features of shape {wanted}, not {given}"
            )
        return Features(features)

    def gram(self) -> Scaled:
        gram = getattr(self.module, "gram", None)
        if gram is None:
            raise ValueError("this query needs the representation's gram() method, and it has none")
        products, square = torch.as_tensor(gram()).double(), (self.layout.features,) * 2
        if products.shape not in (square, (1, *square), (self.layout.leaves, *square)):
            raise ValueError(
                f"the representation's gram() must return shape {square} or "
                f"{(self.layout.leaves, *square)}, not {tuple(products.shape)}"
            )
        return Scaled.of(products.reshape(-1, *square))

    def dimensions(self) -> Indices:
        ranks = self._gram_ranks()
        return super().dimensions() if ranks is None else np.resize(ranks, self.layout.leaves)

    def knows_dimensions(self) -> bool:
        return self._gram_ranks() is not None

    def knows_relations(self) -> bool:
        return bool(self.dimensions().min() == self.layout.features)

    def has_like_leaves(self) -> bool:
        ranks = self._gram_ranks()
        return self.is_shared and (ranks is None or len(ranks) == 1 or self.knows_relations())

    def _gram_ranks(self) -> Indices | None:
        """Return the rank of each Gram matrix; None if there are none, or rounding hides it."""
        gram = getattr(self.module, "gram", None)
        if gram is None:
            return None
        with torch.no_grad():
            products = self.gram().plain().cpu()
        if not products.isfinite().all():
            return None
        norms = products.diagonal(dim1=1, dim2=2).sqrt()
        norms = norms.where(norms > 0, 1)
        values = torch.linalg.eigvalsh(products / norms[:, None] / norms[..., None]).abs()
        values = values / self.layout.features
        if ((values > _ZERO) & (values < _NOT_ZERO)).any():
            return None
        return np.asarray((values > _ZERO).sum(1).clamp(min=1).numpy())
