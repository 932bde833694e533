"""Representation functions: what turns each patch into M features."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar, NamedTuple, final

import numpy as np
import torch
from torch import Tensor, nn

from convac.engine.cpu.weight_cache import WeightCache, can_hash
from convac.engine.leaves import Features, Gaussians, Indicators, Leaves, Tables, refuse
from convac.engine.scaled import Scaled
from convac.structure.checks import MAX_WEIGHTS, MAX_WIDTH, integer
from convac.structure.regions import Indices


class Layout(NamedTuple):
    """What a representation must fit: N leaves of D values each, turned into M features."""

    leaves: int
    size: int
    features: int
    shared: bool
    levels: int | Sequence[int] | None = None

    def shape(self, *per_value: int) -> tuple[int, ...]:
        """Return the shape of a parameter: (N, D, *per_value, M), with 1 for N if shared."""
        shape = (1 if self.shared else self.leaves, self.size, *per_value, self.features)
        integer("the size of the representation", math.prod(shape), most=MAX_WEIGHTS)
        return shape

    def levels_by_leaf(self) -> Indices:
        if self.levels is None:
            raise ValueError("a categorical representation needs levels=, the number of categories")
        if np.ndim(self.levels) == 0:
            return np.full(self.leaves, integer("levels", self.levels, most=MAX_WIDTH))
        counts = [integer("each of levels", n, most=MAX_WIDTH) for n in np.ravel(self.levels)]
        if len(counts) != self.leaves:
            raise ValueError(f"levels needs one number, or {self.leaves}, not {len(counts)}")
        return np.array(counts)


class Representation(nn.Module, ABC):
    """A family of features. Built-in ones are made as `Family(layout, generator)`."""

    is_density: ClassVar[bool] = False
    """Whether every feature is a probability density."""
    is_discrete: ClassVar[bool] = False

    def __init__(self, layout: Layout) -> None:
        super().__init__()
        self.layout = layout

    @abstractmethod
    def forward(self, patches: Tensor) -> Leaves:
        """Describe the features of (batch, N, D) patches, integrating over any NaN."""

    @abstractmethod
    def gram(self) -> Scaled:
        """Return the features' inner products, as (N, M, M) or (1, M, M).

        They are products over a patch's values, so those of a large patch are beyond float64.
        """

    def dimensions(self) -> Indices:
        """Return how many of each leaf's features are linearly independent, generically."""
        if not self.is_discrete:
            return np.full(self.layout.leaves, self.layout.features)
        patterns = self.layout.levels_by_leaf() ** float(min(self.layout.size, 32))
        return np.array(np.minimum(patterns, self.layout.features), dtype=np.int64)

    @property
    def knows_dimensions(self) -> bool:
        """Whether `dimensions` is certain, rather than the most that it can be."""
        return True

    @property
    def is_shared(self) -> bool:
        """Whether all leaves have the same features."""
        alike = not self.is_discrete or len(set(self.layout.levels_by_leaf())) == 1
        return self.layout.shared and alike


@final
class Gaussian(Representation):
    """Gaussian densities with diagonal covariance. They start out suited to inputs of size 1."""

    is_density = True

    def __init__(self, layout: Layout, generator: torch.Generator | None = None) -> None:
        super().__init__(layout)
        self.mean = nn.Parameter(torch.randn(layout.shape(), generator=generator))
        self.log_scale = nn.Parameter(torch.zeros(layout.shape()))

    def forward(self, patches: Tensor) -> Leaves:
        return Gaussians(patches, self.mean, self.log_scale)

    def gram(self) -> Scaled:
        mean, variance = self.mean.double(), (2 * self.log_scale.double()).exp()
        logs = torch.zeros((), dtype=torch.float64, device=mean.device)
        for centre, spread in zip(mean.unbind(1), variance.unbind(1), strict=True):
            both = spread[:, :, None] + spread[:, None]
            gap = centre[:, :, None] - centre[:, None]
            logs = logs - 0.5 * (gap.square() / both + (2 * math.pi * both).log())
        return Scaled.exp(logs)


@final
class Categorical(Representation):
    """Learned distributions over the categories 0 .. V - 1; `logits` is (N, D, V, M)."""

    is_density = is_discrete = True
    levels: Tensor

    def __init__(self, layout: Layout, generator: torch.Generator | None = None) -> None:
        super().__init__(layout)
        levels = layout.levels_by_leaf()
        self.tables: WeightCache[Tensor] = WeightCache()
        self.is_ragged = bool(levels.min() < levels.max())
        self.register_buffer("levels", torch.from_numpy(levels), persistent=False)
        self.logits = nn.Parameter(torch.randn(layout.shape(levels.max()), generator=generator))

    def log_probability(self, dtype: torch.dtype | None = None) -> Tensor:
        """Return the normalised (N, D, V, M) tables, with -inf past a leaf's last category."""
        logits = self.logits.to(dtype)
        if self.is_ragged:
            categories = torch.arange(logits.shape[2], device=logits.device)[:, None]
            logits = torch.where(categories < self.levels[:, None, None, None], logits, -math.inf)
        return logits.log_softmax(2)

    def forward(self, patches: Tensor) -> Leaves:
        logits = self.logits
        if torch.is_grad_enabled() or torch.compiler.is_compiling() or not can_hash(logits):
            return Tables(patches, self.log_probability(), self.levels)
        return Tables(patches, self.tables(logits, None, self.log_probability), self.levels)

    def gram(self) -> Scaled:
        probability = self.log_probability(torch.float64).exp()
        return Scaled.of(probability.mT @ probability).prod(1)


@final
class OneHot(Representation):
    """Feature m is 1 where the patch, read as digits in base V, equals m; no parameters.

    A leaf with fewer patterns than features repeats them, so that each feature is a density.
    """

    is_density = is_discrete = True
    levels: Tensor
    pattern: Tensor

    def __init__(self, layout: Layout, generator: torch.Generator | None = None) -> None:
        if layout.levels is None:
            layout = layout._replace(
                levels=max(2, int(layout.features ** (1 / layout.size) + 1e-9))
            )
        levels = layout.levels_by_leaf()
        super().__init__(layout._replace(shared=bool(levels.min() == levels.max())))
        if int(levels.max()) ** min(layout.size, 64) > layout.features:
            raise ValueError(
                f"one-hot needs a feature for each of the {levels.max()}^{layout.size} patterns of "
                f"a patch, not features={layout.features}; or use representation='categorical'"
            )
        base = levels[: self.layout.shape()[0], None, None]
        digits = np.arange(layout.features) // base ** np.arange(layout.size)[::-1, None] % base
        self.register_buffer("levels", torch.from_numpy(levels), persistent=False)
        self.register_buffer("pattern", torch.from_numpy(digits).float(), persistent=False)

    def forward(self, patches: Tensor) -> Leaves:
        return Indicators(patches, self.pattern, self.levels)

    def gram(self) -> Scaled:
        return Scaled.of((self.pattern[..., None] == self.pattern[:, :, None]).all(1).double())


@final
class Custom(Representation):
    """A user's module from (batch, N, D) patches to (batch, N, M) features of any sign.

    It may have a method `marginal(patches)`, which returns the features integrated over the values
    that are NaN, and a method `gram()`, which returns their (M, M) or (N, M, M) inner products.
    """

    def __init__(self, layout: Layout, module: nn.Module) -> None:
        super().__init__(layout)
        self.module = module

    def forward(self, patches: Tensor) -> Leaves:
        refuse(patches, patches.isinf(), "use NaN for a missing value")
        marginal = getattr(self.module, "marginal", None)
        if marginal is None:
            refuse(patches, patches.isnan(), "the representation has no marginal(patches) method")
        weight = next(self.module.parameters(), patches)
        compute = marginal if marginal and patches.isnan().any() else self.module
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

    @property
    def knows_dimensions(self) -> bool:
        """Only a Gram matrix of full rank shows that the module's features are independent."""
        if not hasattr(self.module, "gram"):
            return False
        with torch.no_grad():
            products = self.gram().plain()
        if not products.isfinite().all():
            return False
        ranks = torch.linalg.matrix_rank(products.float(), hermitian=True)
        return bool((ranks == self.layout.features).all())
