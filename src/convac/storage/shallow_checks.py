"""Check the shallow members from an untrusted file, before any kernel reads them."""

import math
import sys
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from convac.data.columns.column import Column
from convac.data.columns.numbers import Numbers
from convac.data.encodings.encoding import Readings
from convac.data.encodings.table import TableEncoding
from convac.engine.covariance import Normals
from convac.estimators.fill_ranges import MOST_GROUPS, FillRanges
from convac.estimators.joint import Joint
from convac.estimators.shallow.clusters import Clusters
from convac.estimators.shallow.members import GaussianMember, Shallow, View
from convac.estimators.shallow.picture_member import SURROUNDINGS, PictureMember
from convac.estimators.shallow.scale import Scale
from convac.model.column_groups import LEAST_STRAY, MOST_GROUPED
from convac.model.forest import Forest
from convac.model.latent_trees import LONGEST_LOADING, LONGEST_POINT, MOST_ENTRY, LatentTrees

_LARGEST = 1e30
"""No fit gives a mean, a covariance or a log-probability this large. Sums of them stay finite."""
_MOST_CALIBRATION = 100.0
"""The coefficients are logarithms of factors."""
_ROUNDING = 1e-4
"""What float32 may leave of a sum of shares, or of a matrix's symmetry."""
_MOST_COMPONENTS, _MOST_ENTRIES = 1024, 2**26
"""Of a regressor's mixture, whose `models_` hold a weight for each pair of components, and a
covariance for each component even if the file has one for all. A fit stays within both."""
_LARGEST_PIXEL, _MOST_RANK = 1e6, 64
"""Of a mixture of pictures, whose values are standardised, and whose memory grows with its rank."""


def check_shallow(joint: Joint) -> None:
    """Raise a `ValueError` that names the first part that does not fit the rest of the model."""
    shallow, target = joint.shallow, joint.target
    _check_weights(shallow, math.prod(joint.encoding.shape), has_networks=not target)
    if usual := joint.usual_losses:
        is_table = isinstance(joint.encoding, TableEncoding)
        _require(is_table and usual.fits(len(joint.columns)), "its usual losses do not fit")
        for member in usual.mixtures:
            _check_view(member.view, joint.columns, is_density=True)
            _check_mixture(member, joint.columns, classes=1, targets=0)
    if joint.fill_ranges:
        is_table = isinstance(joint.encoding, TableEncoding)
        _require(is_table and not joint.network, "only a table's density has ranges for its fills")
        _check_fill_ranges(joint.fill_ranges, len(joint.columns))
    for clusters in shallow.clusters:
        is_alone = (
            len(shallow.clusters) == 1 and shallow.gaussians and not (joint.network or target)
        )
        _require(is_alone, "only a table's density has clusters, and one set at most")
        _check_clusters(clusters, joint.columns)
    if not (shallow.gaussians or shallow.forests or shallow.pictures or shallow.trees or target):
        return
    is_table, size = isinstance(joint.encoding, TableEncoding), math.prod(joint.encoding.shape)
    _require(is_table or not (shallow.gaussians or target), "only a table has such mixtures")
    classes = len(joint.log_prior)
    for member in shallow.gaussians:
        _check_view(member.view, joint.columns, is_density=not target)
        _check_mixture(member, joint.columns, classes, targets=int(bool(target)))
    for forest in shallow.forests:
        _check_forest(forest, size, 2 if target else classes)
    for picture in shallow.pictures:
        is_alone = len(shallow.pictures) == 1 and not (is_table or joint.network)
        _require(is_alone, "only a density of pictures has a mixture of them, and one at most")
        _check_picture_member(picture, size, joint.columns[0])
    for trees in shallow.trees:
        _require(is_table and not (target or joint.network), "only a table's density has trees")
        _check_trees(trees, joint.encoding.levels)
    if target:
        _check_scale(target.scale, (), is_invertible=True)
        _check("the calibration", target.calibration, (3, 2), most=_MOST_CALIBRATION)
        _require(target.limits[0] <= target.limits[1], "the target's limits must rise")
        _check_regressor(shallow)
    elif joint.network:
        kinds, blend = 1 + len(shallow.gaussians) + len(shallow.forests), joint.network.blend
        _check("the blend", blend, (kinds, 2), most=_MOST_CALIBRATION)
    else:
        _require(not shallow.forests, "a density has no forests")
    _require(_answers(joint), "its shallow members give no answer")


def _require(condition: object, fault: str) -> None:
    if not condition:
        raise ValueError(f"it is inconsistent: {fault}")


def _check(
    name: str,
    tensor: Tensor | None,
    shape: tuple[int | None, ...],
    dtype: torch.dtype = torch.float64,
    most: float = _LARGEST,
    least: float | None = None,
) -> None:
    """Check a type, a shape in which None is any size but 0, and a range: by default ±`most`."""
    if tensor is None:
        raise ValueError(f"it is inconsistent: it lacks {name}")
    sizes = zip(tensor.shape, shape, strict=False)
    fits = all(size > 0 if wanted is None else size == wanted for size, wanted in sizes)
    _require(
        fits and tensor.ndim == len(shape) and tensor.dtype == dtype,
        f"{name} cannot be {tensor.dtype} of shape {tuple(tensor.shape)}",
    )
    is_within = (tensor >= (-most if least is None else least)) & (tensor <= most)
    _require(is_within.all(), f"a value in {name} is out of range")


def _check_weights(shallow: Shallow, leaves: int, has_networks: bool) -> None:
    kinds = 1 + len(shallow.gaussians)
    by_column = leaves if shallow.fill_weights.shape[:1] == (leaves,) else 1
    for name, shares, shape in (
        ("the members' weights", shallow.weights, (kinds,)),
        ("the members' weights in draws", shallow.draw_weights, (kinds,)),
        ("the members' weights in fills", shallow.fill_weights, (by_column, kinds)),
        ("the latent trees' weights", shallow.tree_weights, (1 + len(shallow.trees),)),
    ):
        _check(name, shares, shape, most=1 + _ROUNDING, least=0)
        _require(((shares.sum(-1) - 1).abs() < _ROUNDING).all(), f"{name} do not sum to 1")
    _require(bool(shallow.weights[0]) == has_networks, "the deep networks' weight is wrong")
    _check("the count of rows", shallow.rows.double(), (), least=0)


def _check_fill_ranges(ranges: FillRanges, leaves: int) -> None:
    _check("the fills' limits", ranges.finite_limits, (leaves, 2), most=sys.float_info.max)
    low, high = ranges.limits.T
    _require(((low <= high) & (low < math.inf) & (high > -math.inf)).all(), "limits must rise")
    _require(len(ranges.narrowed) <= MOST_GROUPS, "it has too many ranges for its fills")
    for each in ranges.narrowed:
        _check("a range's columns", each.leaves, (None,), torch.int64, leaves - 1, 0)
        _check("a range's ends", each.ends, (2, leaves), most=sys.float_info.max)
        _require((each.ends[0] < each.ends[1]).all(), "a range's ends must rise")


def _check_scale(scale: Scale, columns: tuple[int, ...], is_invertible: bool) -> None:
    _check("a scale's knots", scale.knots, (*columns, None), most=sys.float_info.max)
    _check("a scale's images", scale.images, scale.knots.shape)
    _require(
        scale.knots.shape[-1] > 1 and (scale.knots.diff() > 0).all(), "a scale's knots must rise"
    )
    _require(not is_invertible or (scale.images.diff() >= 0).all(), "a scale's images must rise")


def _check_view(view: View, columns: Sequence[Column], is_density: bool) -> None:
    """A regressor's view is no density: it also sees a category by its mean of the target."""
    name, last = "a mixture's columns", len(columns) - 1
    _check(name, view.smooth, (None,), torch.int64, last, 0)
    _check(name, view.binned, (view.binned.numel(),), torch.int64, last, 0)
    _check_scale(view.scale, (len(view.smooth),), is_invertible=is_density)
    if is_density:
        smooth, binned = view.smooth.tolist(), view.binned.tolist()
        _require(
            sorted(smooth + binned) == [*range(last + 1)], "a mixture must read each column once"
        )
        _require(all(isinstance(columns[at], Numbers) for at in smooth), "a Gaussian needs numbers")


def _check_mixture(
    member: GaussianMember, columns: Sequence[Column], classes: int, targets: int
) -> None:
    view, mixture = member.view, member.mixture
    _check("the components' classes", mixture.owners, (None,), torch.int64, classes - 1, 0)
    in_order = mixture.owners.unique_consecutive().tolist() == list(range(classes))
    _require(in_order, "each class needs components, in order")
    count = len(mixture.owners)
    _check(
        "the components' weights",
        mixture.log_weights,
        (count,),
        torch.float64,
        _ROUNDING,
        -_LARGEST,
    )
    for patch in mixture.patches:
        _check_normals(patch, count)
    fits = mixture.patches and sum(mixture.sizes) == len(view.smooth) + targets
    _require(fits, "a mixture's patches do not fit its columns")
    name, shape = "a mixture's tables", (len(view.binned), None, count)
    _check(name, mixture.tables, shape, most=_ROUNDING, least=-math.inf)
    for table, leaf in zip(mixture.tables, view.binned.tolist(), strict=True):
        levels = columns[leaf].levels
        _check(name, table[:levels], (levels, count))


def _check_normals(patch: Normals, count: int) -> None:
    _check("the means", patch.mean, (1, None, count))
    size, matrices = patch.mean.shape[1], 1 if patch.covariance.shape[3:] == (1,) else count
    _check("the covariances", patch.covariance, (1, size, size, matrices))
    own = patch.covariance[0].permute(2, 0, 1)
    deviations = own.diagonal(0, 1, 2).sqrt()
    allowed = _ROUNDING * deviations[:, None] * deviations[..., None]
    is_symmetric = ((own - own.mT).abs() <= allowed).all()
    _require(
        is_symmetric and not torch.linalg.cholesky_ex(own).info.any(),
        "a covariance is not symmetric and positive definite",
    )


def _check_picture_member(member: PictureMember, size: int, pixel: Column) -> None:
    assert isinstance(pixel, Numbers)
    levels, low, high = pixel.levels, pixel.lows[0], pixel.highs[-1]
    mixture, single, most = member.mixture, torch.float32, _LARGEST_PIXEL
    _check("a mixture's loadings", mixture.loadings, (None, None, size), single, most)
    count, rank, _ = mixture.loadings.shape
    _require(rank <= _MOST_RANK, "a mixture's rank is too large")
    _check("the means", mixture.mean, (count, size), single, most)
    _check("the variances", mixture.noise, (count, size), single, most**2, 0)
    _check("the components' weights", mixture.log_weights, (count,), single, _ROUNDING, -_LARGEST)
    _check("a mixture's ridge", mixture.ridge, (), single, most, 1 / most)
    _check("a mixture's evidence", mixture.most_evidence, (), single, most, 1)
    _check_scale(member.scale, (), is_invertible=True)
    _check("the levels' values", member.values, (levels,), single, most)
    _check("a mixture's shares in fills", member.fill_shares, (SURROUNDINGS,), most=1, least=0)
    _check("a mixture's grain", member.grain, (), single, 1, 0)
    _check("the quantiles of draws", member.quantiles, (2 * levels + 2,), single, most)
    _check("the tones of draws", member.tones, (2 * levels + 2,), most=high, least=low)
    _require((member.quantiles.diff() >= 0).all(), "the quantiles of draws must rise")


def _check_clusters(clusters: Clusters, columns: Sequence[Column]) -> None:
    numbers, others = (
        [each.levels for each in columns if isinstance(each, Numbers) == wanted]
        for wanted in (True, False)
    )
    single, size = torch.float32, len(numbers)
    _check("the clusters' shares", clusters.shares, (None,), single, 1, _ROUNDING**2)
    count, most_levels = len(clusters.shares), max(others, default=1)
    _check("the clusters' means", clusters.mean, (count, size), single)
    _check("the clusters' axes", clusters.axes, (count, None, size), single)
    _check("the clusters' noise", clusters.noise, (count, size), single)
    _check("the levels' edges", clusters.edges, (size, max(numbers) + 1), single)
    _check("the clusters' tables", clusters.tables, (len(others), count, most_levels), single, 1, 0)
    for each in clusters.relations:
        _check("a relation's columns", each.leaves, (None,), torch.int64, len(columns) - 1, 0)
        are_numbers = all(isinstance(columns[at], Numbers) for at in each.leaves.tolist())
        _require(are_numbers, "a linear relation needs numbers")
        largest, shape = sys.float_info.max, each.leaves.shape
        _check("a relation's centre", each.centre, shape, most=largest)
        _check("a relation's unit", each.unit, shape, most=largest, least=sys.float_info.min)
        _check("the relations' directions", each.directions, (None, *shape), most=1 + _ROUNDING)
        _check("the relations' excess", each.excess, each.directions.shape[:1], most=1, least=0)


def _check_forest(forest: Forest, columns: int, outputs: int) -> None:
    _check("a forest's cuts", forest.cuts, (columns, None), most=sys.float_info.max)
    _require((forest.cuts.diff() >= 0).all(), "a forest's cuts must rise")
    name, weights = "a forest's weights", forest.log_weights
    _check(name, weights, (None, None), torch.float32, least=-math.inf)
    _check(name, weights.amax(1), (None,), torch.float32)
    shape = columns, forest.cuts.shape[1] + 2, weights.numel()
    _check("a forest's tables", forest.tables, shape, torch.float32, _ROUNDING, -_LARGEST)
    _check("a forest's outputs", forest.outputs, (*weights.shape, outputs), torch.float32)


def _check_trees(trees: LatentTrees, levels: Sequence[int]) -> None:
    groups, tree = trees.groups, trees.tree
    _check("the trees' levels", groups.levels, (len(levels),), torch.int64)
    _require(groups.levels.tolist() == list(levels), "a tree's levels do not fit its columns")
    _check("the columns' nodes", groups.owners, (len(levels),), torch.int64, len(levels) - 1, 0)
    _check("the strays", groups.strays, (len(levels),), most=0.5, least=LEAST_STRAY)
    sizes = groups.owners.bincount()
    is_grouped = (sizes[groups.owners] == 1) | (groups.levels == 2)
    _require(is_grouped.all() and sizes.all() and sizes.max() <= MOST_GROUPED, "a group is wrong")
    count = len(sizes)
    for name, each in ("levels", tree.levels), ("usual levels", tree.usual):
        _check(f"a tree's {name}", each, (count,), torch.int64, least=0)
    _check("a tree's parents", tree.parents, (count,), torch.int64, count, 0)
    fits = tree.levels.equal(groups.node_levels) and (tree.usual < tree.levels).all()
    _require(fits, "a tree's levels do not fit its nodes")
    _require(len(tree.order) == count, "a tree has a cycle")
    _check("a tree's tables", trees.tables, (int(tree.entries[-1]),), torch.float32, MOST_ENTRY)
    _check("the latent points", trees.points, (None, None), torch.float32)
    shape = len(tree.loaded), trees.points.shape[1]
    _check("the loadings", trees.loadings, shape, torch.float32)
    for vectors, most in (trees.loadings, LONGEST_LOADING), (trees.points, LONGEST_POINT):
        _require(vectors.norm(dim=1).max() <= most + _ROUNDING, "a tree's tilts are too large")
    _check("the trees' normalisers", trees.log_normalisers, (len(trees.points),))


def _check_regressor(shallow: Shallow) -> None:
    _require(
        shallow.gaussians and len(shallow.forests) < 2,
        "a regressor has mixtures, and a forest at most",
    )
    first = shallow.gaussians[0].view
    for each in shallow.gaussians:
        is_alike = each.view.smooth.equal(first.smooth) and each.view.binned.equal(first.binned)
        _require(is_alike, "a regressor's mixtures must read the same columns")
        count = len(each.mixture.owners)
        entries = count * max(each.mixture.sizes) ** 2
        _require(count <= _MOST_COMPONENTS and entries <= _MOST_ENTRIES, "a mixture is too large")


def _answers(joint: Joint) -> bool:
    """Whether a row of each column's first level gets an answer, which overflow would prevent."""
    columns = joint.columns if isinstance(joint.encoding, TableEncoding) else []
    values = np.array([[each.values_in(np.zeros(1, int), None)[0] for each in columns]])
    row = Readings(np.zeros((1, *joint.encoding.shape), np.float32), values)
    with np.errstate(all="ignore"):
        if joint.target:
            found = joint.predict(row, lambda each, _: each.uncertainty())
            return bool(np.isfinite(found).all())
        found = joint.log_classes(row) if joint.network else joint.log_members(row)
    return not np.isnan(found).any()
