"""A network, an ensemble or a fitted model, as a distribution to draw from and to score."""

import math
from typing import Any, final

import numpy as np
import torch
from torch import Tensor

from convac.aliases import Floats
from convac.data.columns.numbers import Numbers
from convac.data.encodings.encoding import Readings
from convac.engine.exact import exact_scores
from convac.estimators.answers.fitted import Fitted
from convac.estimators.drawing import from_trees
from convac.estimators.joint import Joint
from convac.estimators.shallow.members import GaussianMember
from convac.model.convac import ConvAC
from convac.model.mixture import Mixture, Prior
from convac.model.queries import sample
from convac.model.sampler import choose
from convac.structure.geometry import Geometry

_CHANNEL_COST = 32
"""A channel's pooling and scaling take about as long as so many multiply-adds."""
_TABLE_ROWS = 2**14


@final
class Networks:
    """A mixture of networks. A sample is a row of its patches' values, with NaN for a gap.

    Attributes:
        owners: The first network's leaf that reads each value.
        cost: About the multiply-adds that scoring one sample takes.
    """

    def __init__(self, models: Any, prior: Prior, padding: Tensor | None = None) -> None:
        """`padding` marks the values of an input that are not part of the data."""
        self.mixture, self.prior = Mixture(models, prior), prior
        first, patches = self.mixture.models[0], self.mixture.patches
        self.geometry: Geometry = first.architecture.geometry
        leaves = torch.arange(first.plan.leaves)[self.mixture.families[0].owners]
        self.owners = leaves.repeat_interleave(patches.size).to(self.mixture.device)
        self.padding = None if padding is None else patches.cut(padding[None]).flatten()
        self.cost, self.device = sum(map(_cost, self.mixture.models)), self.mixture.device

    @property
    def has_one_tree(self) -> bool:
        """Whether the regions of the first network's tree are regions of all the others."""
        return self.geometry.is_tree and all(
            model.architecture.geometry == self.geometry
            and model.patches.groups == self.mixture.patches.groups
            for model in self.mixture.models
        )

    @property
    def states(self) -> float:
        """How many different samples there are, as far as a float can count."""
        if self.mixture.has_reals or self.padding is not None:
            return math.inf
        return float(self._levels().double().prod())

    def table(self) -> tuple[Floats, Tensor]:
        """Return all probabilities, with an axis for each value that varies; and their leaves."""
        levels, mixture, parts = self._levels(), self.mixture, []
        strides = levels.flip(0).cumprod(0).flip(0) // levels
        networks = list(zip(mixture.models, mixture.parameters, mixture.families, strict=True))
        for numbers in torch.arange(int(self.states), device=levels.device).split(_TABLE_ROWS):
            patches = self.patches((numbers[:, None] // strides % levels).double())
            scores = [exact_scores(m.plan, p, family(patches))[1] for m, p, family in networks]
            parts.append((torch.stack(scores) + mixture.log_prior).exp().sum((0, 2)))
        varies = levels > 1
        return torch.cat(parts).reshape(levels[varies].tolist()).cpu().numpy(), self.owners[varies]

    def draw(self, count: int, generator: torch.Generator) -> Tensor:
        drawn = sample(self.mixture.models, count, prior=self.prior, generator=generator)
        rows = self.mixture.patches.cut(drawn).flatten(1)
        return rows if self.padding is None else rows.masked_fill(self.padding, math.nan)

    def log_probability(self, rows: Tensor) -> Tensor:
        parts = self.patches(rows).split(self.mixture.fused_chunk)
        return torch.cat([self.mixture.log_joint(part).logsumexp(1) for part in parts])

    def patches(self, rows: Tensor) -> Tensor:
        return torch.unflatten(rows, 1, (-1, self.mixture.patches.size))

    def _levels(self) -> Tensor:
        return self.mixture.levels.expand(-1, self.mixture.patches.size).flatten()


def _cost(model: ConvAC) -> int:
    channels = len(model.architecture.geometry.regions.child) * max(
        model.architecture.virtual_widths
    )
    features = math.prod(model.patches.shape) * model.plan.features
    return model.plan.multiply_adds + _CHANNEL_COST * (channels + features)


@final
class WithShallow:
    """A table's density, with shallow members. A sample is a row of levels, and then of values.

    Numbers are neither rounded nor kept in range, so that draws follow the density exactly.
    """

    has_one_tree, states = False, math.inf

    def __init__(self, joint: Joint, deep: Networks) -> None:
        self.joint, self.deep, self.geometry = joint, deep, deep.geometry
        self.owners, self.device = deep.owners.cpu().repeat(2), deep.device
        components = sum(len(member.mixture.owners) for member in joint.shallow.gaussians)
        self.cost = deep.cost + components * len(deep.owners) * (len(deep.owners) + _CHANNEL_COST)
        self.cost += sum(len(each.points) * len(each.tables) for each in joint.shallow.trees)

    def draw(self, count: int, generator: torch.Generator) -> Tensor:
        levels = self.deep.draw(count, generator).double().cpu()
        values = torch.full_like(levels, math.nan)
        seed = torch.randint(2**62, (), generator=generator, device=generator.device)
        generator = torch.Generator().manual_seed(int(seed))  # shallow members run on the CPU
        if self.joint.shallow.trees:
            completed, is_drawn = from_trees(self.joint, values.float().numpy(), generator)
            levels[torch.from_numpy(is_drawn)] = torch.from_numpy(completed[is_drawn]).double()
        kinds = choose(self.joint.shallow.weights.expand(count, -1), generator)
        for kind, member in enumerate(self.joint.shallow.gaussians, 1):
            if drawn := int((rows := kinds == kind).sum()):
                levels[rows], values[rows] = self._from(member, drawn, generator)
        shares = torch.rand(levels.shape, generator=generator, dtype=torch.float64)
        for leaf, column in enumerate(self.joint.columns):
            if isinstance(column, Numbers):  # a level's values are spread evenly
                starts, ends = torch.tensor(np.array(column.even_part))[:, levels[:, leaf].long()]
                within = starts.lerp(ends, shares[:, leaf])
                values[:, leaf] = within.where(values[:, leaf].isnan(), values[:, leaf])
        return torch.cat([levels, values], 1)

    def log_probability(self, rows: Tensor) -> Tensor:
        """Return log p but for a term for each value, which pointwise informations do not see."""
        levels, values = rows.tensor_split(2, 1)
        logs = self.joint.log_members(Readings(levels.float().numpy(), values.numpy()))
        return torch.from_numpy(logs).logsumexp(1)

    def _from(
        self, member: GaussianMember, count: int, generator: torch.Generator
    ) -> tuple[Tensor, Tensor]:
        """Draw levels from a mixture of Gaussians, and the values of what it sees as numbers."""
        blank = np.full((count, len(self.deep.owners)), np.nan)
        shares = member.mixture.log_weights.exp().expand(count, -1)
        levels, values = member.draw(Readings(blank.astype(np.float32), blank), shares, generator)
        for leaf in member.view.smooth.tolist():
            levels[:, leaf] = self.joint.columns[leaf].score(values[:, leaf])[0]
        return torch.from_numpy(levels).double(), torch.from_numpy(values)


InformationSource = Networks | WithShallow


def joint_in(model: Any) -> Joint | None:
    """Return the distribution of a fitted estimator; None for anything that is no estimator."""
    return (
        model._joint if isinstance(model, Fitted) else model if isinstance(model, Joint) else None
    )


def source_of(model: Any, prior: Prior) -> InformationSource:
    """Return the distribution of a density network, of a list of those, or of an estimator."""
    if (joint := joint_in(model)) is None:
        return Networks(model, prior)
    if joint.target:
        raise ValueError("a regressor is no density of its samples: fit a ConvACDensity to them")
    if prior is not None and not joint.network and not np.array_equal(prior, 0):
        raise ValueError("prior= weighs classes or outputs, and a fitted density has none")
    padding = None
    if joint.network and len(shape := joint.encoding.shape) > 1:
        image = torch.zeros(1, *shape, device=joint.network.log_prior.device)
        padding = joint.network.place(image, 0, 0, False)[0].isnan()
        padding = padding if padding.any() else None
    deep = Networks(joint.models, np.exp(joint.log_prior) if prior is None else prior, padding)
    return (
        WithShallow(joint, deep) if joint.shallow.weights[1:].any() or joint.shallow.trees else deep
    )
