"""Check each kind of shallow member from an untrusted file, before any kernel reads it."""

import math
import sys
from collections.abc import Sequence

import torch

from convac.data.columns.column import Column
from convac.data.columns.numbers import Numbers
from convac.engine.covariance import Normals
from convac.estimators.shallow.clusters import Clusters
from convac.estimators.shallow.members import GaussianMember, MixtureView
from convac.estimators.shallow.picture_member import SURROUNDINGS, PictureMember
from convac.estimators.shallow.scale import Scale
from convac.model.column_groups import LEAST_STRAY, MOST_GROUPED
from convac.model.forest import Forest
from convac.model.latent_trees import LONGEST_LOADING, LONGEST_POINT, MOST_ENTRY, LatentTrees
from convac.storage.tensor_checks import LARGEST, ROUNDING, check_tensor, require

_LARGEST_PIXEL, _MOST_RANK = 1e6, 64
"""Of a mixture of pictures, whose values are standardised, and whose memory grows with its rank."""


def check_scale(scale: Scale, columns: tuple[int, ...], is_invertible: bool) -> None:
    check_tensor("a scale's knots", scale.knots, (*columns, None), most=sys.float_info.max)
    check_tensor("a scale's images", scale.images, scale.knots.shape)
    require(
        scale.knots.shape[-1] > 1 and (scale.knots.diff() > 0).all(), "a scale's knots must rise"
    )
    require(not is_invertible or (scale.images.diff() >= 0).all(), "a scale's images must rise")


def check_view(view: MixtureView, columns: Sequence[Column], is_density: bool) -> None:
    """A regressor's view is no density: it also sees a category by its mean of the target."""
    name, last = "a mixture's columns", len(columns) - 1
    check_tensor(name, view.smooth, (None,), torch.int64, last, 0)
    check_tensor(name, view.binned, (view.binned.numel(),), torch.int64, last, 0)
    check_scale(view.scale, (len(view.smooth),), is_invertible=is_density)
    if is_density:
        smooth, binned = view.smooth.tolist(), view.binned.tolist()
        require(
            sorted(smooth + binned) == [*range(last + 1)], "a mixture must read each column once"
        )
        require(all(isinstance(columns[at], Numbers) for at in smooth), "a Gaussian needs numbers")


def check_mixture(
    member: GaussianMember, columns: Sequence[Column], classes: int, targets: int
) -> None:
    view, mixture = member.view, member.mixture
    check_tensor("the components' classes", mixture.owners, (None,), torch.int64, classes - 1, 0)
    in_order = mixture.owners.unique_consecutive().tolist() == list(range(classes))
    require(in_order, "each class needs components, in order")
    count = len(mixture.owners)
    check_tensor(
        "the components' weights",
        mixture.log_weights,
        (count,),
        torch.float64,
        ROUNDING,
        -LARGEST,
    )
    for patch in mixture.patches:
        _check_normals(patch, count)
    fits = mixture.patches and sum(mixture.sizes) == len(view.smooth) + targets
    require(fits, "a mixture's patches do not fit its columns")
    name, shape = "a mixture's tables", (len(view.binned), None, count)
    check_tensor(name, mixture.tables, shape, most=ROUNDING, least=-math.inf)
    for table, leaf in zip(mixture.tables, view.binned.tolist(), strict=True):
        levels = columns[leaf].levels
        check_tensor(name, table[:levels], (levels, count))


def _check_normals(patch: Normals, count: int) -> None:
    check_tensor("the means", patch.mean, (1, None, count))
    size, matrices = patch.mean.shape[1], 1 if patch.covariance.shape[3:] == (1,) else count
    check_tensor("the covariances", patch.covariance, (1, size, size, matrices))
    own = patch.covariance[0].permute(2, 0, 1)
    deviations = own.diagonal(0, 1, 2).sqrt()
    allowed = ROUNDING * deviations[:, None] * deviations[..., None]
    is_symmetric = ((own - own.mT).abs() <= allowed).all()
    require(
        is_symmetric and not torch.linalg.cholesky_ex(own).info.any(),
        "a covariance is not symmetric and positive definite",
    )


def check_picture_member(member: PictureMember, size: int, pixel: Column) -> None:
    assert isinstance(pixel, Numbers)
    levels, low, high = pixel.levels, pixel.lows[0], pixel.highs[-1]
    mixture, single, most = member.mixture, torch.float32, _LARGEST_PIXEL
    check_tensor("a mixture's loadings", mixture.loadings, (None, None, size), single, most)
    count, rank, _ = mixture.loadings.shape
    require(rank <= _MOST_RANK, "a mixture's rank is too large")
    check_tensor("the means", mixture.mean, (count, size), single, most)
    check_tensor("the variances", mixture.noise, (count, size), single, most**2, 0)
    check_tensor(
        "the components' weights", mixture.log_weights, (count,), single, ROUNDING, -LARGEST
    )
    check_tensor("a mixture's ridge", mixture.ridge, (), single, most, 1 / most)
    check_tensor("a mixture's evidence", mixture.most_evidence, (), single, most, 1)
    check_scale(member.scale, (), is_invertible=True)
    check_tensor("the levels' values", member.values, (levels,), single, most)
    check_tensor(
        "a mixture's shares in fills", member.fill_shares, (SURROUNDINGS,), most=1, least=0
    )
    check_tensor("a mixture's grain", member.grain, (), single, 1, 0)
    check_tensor("the quantiles of draws", member.quantiles, (2 * levels + 2,), single, most)
    check_tensor("the tones of draws", member.tones, (2 * levels + 2,), most=high, least=low)
    require((member.quantiles.diff() >= 0).all(), "the quantiles of draws must rise")


def check_clusters(clusters: Clusters, columns: Sequence[Column]) -> None:
    numbers, others = (
        [each.levels for each in columns if isinstance(each, Numbers) == wanted]
        for wanted in (True, False)
    )
    single, size = torch.float32, len(numbers)
    check_tensor("the clusters' shares", clusters.shares, (None,), single, 1, ROUNDING**2)
    count, most_levels = len(clusters.shares), max(others, default=1)
    check_tensor("the clusters' means", clusters.mean, (count, size), single)
    check_tensor("the clusters' axes", clusters.axes, (count, None, size), single)
    check_tensor("the clusters' noise", clusters.noise, (count, size), single)
    check_tensor("the levels' edges", clusters.edges, (size, max(numbers) + 1), single)
    check_tensor(
        "the clusters' tables", clusters.tables, (len(others), count, most_levels), single, 1, 0
    )
    for each in clusters.relations:
        check_tensor("a relation's columns", each.leaves, (None,), torch.int64, len(columns) - 1, 0)
        are_numbers = all(isinstance(columns[at], Numbers) for at in each.leaves.tolist())
        require(are_numbers, "a linear relation needs numbers")
        largest, shape = sys.float_info.max, each.leaves.shape
        check_tensor("a relation's centre", each.centre, shape, most=largest)
        check_tensor("a relation's unit", each.unit, shape, most=largest, least=sys.float_info.min)
        check_tensor(
            "the relations' directions", each.directions, (None, *shape), most=1 + ROUNDING
        )
        check_tensor(
            "the relations' excess", each.excess, each.directions.shape[:1], most=1, least=0
        )


def check_forest(forest: Forest, columns: int, outputs: int) -> None:
    check_tensor("a forest's cuts", forest.cuts, (columns, None), most=sys.float_info.max)
    require((forest.cuts.diff() >= 0).all(), "a forest's cuts must rise")
    name, weights = "a forest's weights", forest.log_weights
    check_tensor(name, weights, (None, None), torch.float32, least=-math.inf)
    check_tensor(name, weights.amax(1), (None,), torch.float32)
    shape = columns, forest.cuts.shape[1] + 2, weights.numel()
    check_tensor("a forest's tables", forest.tables, shape, torch.float32, ROUNDING, -LARGEST)
    check_tensor("a forest's outputs", forest.outputs, (*weights.shape, outputs), torch.float32)


def check_trees(trees: LatentTrees, levels: Sequence[int]) -> None:
    groups, tree = trees.groups, trees.tree
    check_tensor("the trees' levels", groups.levels, (len(levels),), torch.int64)
    require(groups.levels.tolist() == list(levels), "a tree's levels do not fit its columns")
    check_tensor(
        "the columns' nodes", groups.owners, (len(levels),), torch.int64, len(levels) - 1, 0
    )
    check_tensor("the strays", groups.strays, (len(levels),), most=0.5, least=LEAST_STRAY)
    sizes = groups.owners.bincount()
    is_grouped = (sizes[groups.owners] == 1) | (groups.levels == 2)
    require(is_grouped.all() and sizes.all() and sizes.max() <= MOST_GROUPED, "a group is wrong")
    count = len(sizes)
    for name, each in ("levels", tree.levels), ("usual levels", tree.usual):
        check_tensor(f"a tree's {name}", each, (count,), torch.int64, least=0)
    check_tensor("a tree's parents", tree.parents, (count,), torch.int64, count, 0)
    fits = tree.levels.equal(groups.node_levels) and (tree.usual < tree.levels).all()
    require(fits, "a tree's levels do not fit its nodes")
    require(len(tree.order) == count, "a tree has a cycle")
    check_tensor(
        "a tree's tables", trees.tables, (int(tree.entries[-1]),), torch.float32, MOST_ENTRY
    )
    check_tensor("the latent points", trees.points, (None, None), torch.float32)
    shape = len(tree.loaded), trees.points.shape[1]
    check_tensor("the loadings", trees.loadings, shape, torch.float32)
    for vectors, most in (trees.loadings, LONGEST_LOADING), (trees.points, LONGEST_POINT):
        require(vectors.norm(dim=1).max() <= most + ROUNDING, "a tree's tilts are too large")
    check_tensor("the trees' normalisers", trees.log_normalisers, (len(trees.points),))
