"""Check that an untrusted file's shallow members suit its kind of model, and fit together."""

import math
import sys

import numpy as np
import torch

from convac.data.encodings.encoding import Readings
from convac.data.encodings.table import TableEncoding
from convac.estimators.fill_ranges import MOST_GROUPS, FillRanges
from convac.estimators.joint import Joint
from convac.estimators.shallow.members import Shallow
from convac.estimators.target import Target
from convac.storage.member_checks import (
    check_clusters,
    check_forest,
    check_mixture,
    check_picture_member,
    check_scale,
    check_trees,
    check_view,
)
from convac.storage.tensor_checks import ROUNDING, check_tensor, require

_MOST_CALIBRATION = 100.0
"""The coefficients are logarithms of factors."""
_MOST_COMPONENTS, _MOST_ENTRIES = 1024, 2**26
"""Of a regressor's mixture, whose `models_` hold a weight for each pair of components, and a
covariance for each component even if the file has one for all. A fit stays within both."""


def check_shallow(joint: Joint) -> None:
    """Raise a `ValueError` that names the first part that does not fit the rest of the model."""
    shallow, target = joint.shallow, joint.target
    _check_weights(shallow, math.prod(joint.encoding.shape), has_networks=not target)
    _check_kinds(joint)
    if usual := joint.usual_losses:
        require(usual.fits(len(joint.columns)), "its usual losses do not fit")
        for member in usual.mixtures:
            check_view(member.view, joint.columns, is_density=True)
            check_mixture(member, joint.columns, classes=1, targets=0)
    if joint.fill_ranges:
        _check_fill_ranges(joint.fill_ranges, len(joint.columns))
    if not (shallow.gaussians or shallow.forests or shallow.pictures or shallow.trees or target):
        return
    _check_members(joint)
    if target:
        _check_regressor(shallow, target)
    elif joint.network:
        kinds, blend = 1 + len(shallow.gaussians) + len(shallow.forests), joint.network.blend
        check_tensor("the blend", blend, (kinds, 2), most=_MOST_CALIBRATION)
    require(_answers(joint), "its shallow members give no answer")


def _check_kinds(joint: Joint) -> None:
    """Refuse any part that this kind of model does not have."""
    shallow, is_table = joint.shallow, isinstance(joint.encoding, TableEncoding)
    is_density = not (joint.network or joint.target)
    for part, is_allowed, fault in (
        (joint.usual_losses, is_table, "its usual losses do not fit"),
        (
            joint.fill_ranges,
            is_table and not joint.network,
            "only a table's density has ranges for its fills",
        ),
        (
            shallow.clusters,
            is_density and shallow.gaussians and len(shallow.clusters) == 1,
            "only a table's density has clusters, and one set at most",
        ),
        (shallow.gaussians or joint.target, is_table, "only a table has such mixtures"),
        (
            shallow.pictures,
            is_density and not is_table and len(shallow.pictures) == 1,
            "only a density of pictures has a mixture of them, and one at most",
        ),
        (shallow.trees, is_density and is_table, "only a table's density has trees"),
        (shallow.forests, not is_density, "a density has no forests"),
    ):
        require(is_allowed or not part, fault)


def _check_members(joint: Joint) -> None:
    shallow, target = joint.shallow, joint.target
    size, classes = math.prod(joint.encoding.shape), len(joint.log_prior)
    for member in shallow.gaussians:
        check_view(member.view, joint.columns, is_density=not target)
        check_mixture(member, joint.columns, classes, targets=int(bool(target)))
    for forest in shallow.forests:
        check_forest(forest, size, 2 if target else classes)
    for picture in shallow.pictures:
        check_picture_member(picture, size, joint.columns[0])
    for clusters in shallow.clusters:
        check_clusters(clusters, joint.columns)
    for trees in shallow.trees:
        check_trees(trees, joint.encoding.levels)


def _check_weights(shallow: Shallow, leaves: int, has_networks: bool) -> None:
    kinds = 1 + len(shallow.gaussians)
    by_column = leaves if shallow.fill_weights.shape[:1] == (leaves,) else 1
    for name, shares, shape in (
        ("the members' weights", shallow.weights, (kinds,)),
        ("the members' weights in draws", shallow.draw_weights, (kinds,)),
        ("the members' weights in fills", shallow.fill_weights, (by_column, kinds)),
        ("the latent trees' weights", shallow.tree_weights, (1 + len(shallow.trees),)),
    ):
        check_tensor(name, shares, shape, most=1 + ROUNDING, least=0)
        require(((shares.sum(-1) - 1).abs() < ROUNDING).all(), f"{name} do not sum to 1")
    require(bool(shallow.weights[0]) == has_networks, "the deep networks' weight is wrong")
    check_tensor("the count of rows", shallow.rows.double(), (), least=0)


def _check_fill_ranges(ranges: FillRanges, leaves: int) -> None:
    check_tensor("the fills' limits", ranges.finite_limits, (leaves, 2), most=sys.float_info.max)
    low, high = ranges.limits.T
    require(((low <= high) & (low < math.inf) & (high > -math.inf)).all(), "limits must rise")
    require(len(ranges.narrowed) <= MOST_GROUPS, "it has too many ranges for its fills")
    for each in ranges.narrowed:
        check_tensor("a range's columns", each.leaves, (None,), torch.int64, leaves - 1, 0)
        check_tensor("a range's ends", each.ends, (2, leaves), most=sys.float_info.max)
        require((each.ends[0] < each.ends[1]).all(), "a range's ends must rise")


def _check_regressor(shallow: Shallow, target: Target) -> None:
    check_scale(target.scale, (), is_invertible=True)
    check_tensor("the calibration", target.calibration, (3, 2), most=_MOST_CALIBRATION)
    require(target.limits[0] <= target.limits[1], "the target's limits must rise")
    require(
        shallow.gaussians and len(shallow.forests) < 2,
        "a regressor has mixtures, and a forest at most",
    )
    first = shallow.gaussians[0].view
    for each in shallow.gaussians:
        is_alike = each.view.smooth.equal(first.smooth) and each.view.binned.equal(first.binned)
        require(is_alike, "a regressor's mixtures must read the same columns")
        count = len(each.mixture.owners)
        entries = count * max(each.mixture.sizes) ** 2
        require(count <= _MOST_COMPONENTS and entries <= _MOST_ENTRIES, "a mixture is too large")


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
