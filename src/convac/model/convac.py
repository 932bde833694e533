"""The network as a PyTorch module."""

import copy
import json
import zlib
from collections.abc import Callable, Sequence
from typing import Any, final

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor, nn
from torch.nn import functional

from convac.engine.engine import Engine
from convac.engine.exact import exact_scores, exact_values
from convac.engine.leaves import Leaves, refuse, select_samples
from convac.engine.parameters import KINDS, Parameters
from convac.engine.scaled import Scaled
from convac.engine.transforms import is_mapped, may_hold
from convac.model.features.by_name import make_representation
from convac.model.features.family import Density, FeatureLayout
from convac.model.patches import Patches
from convac.model.region_weights import find_matrix
from convac.model.weights import initial_vector
from convac.structure.architecture import Architecture
from convac.structure.checks import MAX_WEIGHTS, integer, is_several, one_of
from convac.structure.partition import Part
from convac.structure.plan import Plan
from convac.theory.snapshot import Snapshot

_NOT_COMPLEX = "a ConvAC's weights must be real numbers, not complex ones"
LOGIT_LENGTH = 10.0
"""Enough for a softmax to be all but sure. Lengths of 6 and 20 did a little worse on digits."""
_LOWEST_LOG = -1e300
"""In place of -inf, so that outputs that are all zero have a softmax."""
_GRAM_RANGE = 100.0
"""A leaf's inner products beyond e^100 either way are rescaled, which only rescales h."""


@final
class ConvAC(nn.Module):
    """A convolutional arithmetic circuit: an `Architecture` with weights, as a PyTorch module.

    It computes a value h for each output, and calling it returns log |h|. With the default weights
    and features, h is a probability density, and NaN in the input is integrated out. An
    architecture with ReLU gives the rectifier network of the same shape.

    Args:
        architecture: The geometry, widths and connections.
        representation: How a patch becomes features: a name such as "gaussian", "categorical" or
            "one-hot"; a name for each patch, if all are densities; or your own module from (batch,
            N patches, D values) to (batch, N, M features).
        weights: "normalized" (positive, and each row sums to one), "positive" or "signed". The
            default is "normalized", or "signed" for a network that pools by max or average.
        patch: The side or sides of a patch, in pixels; or for each patch, its positions in a flat
            input.
        channels: The values in each pixel, such as 3 for colour.
        levels: For categorical features, the number of categories: one for all patches, or one
            each, with None for real values.
        share_representation: Whether all patches have the same features. By default they do if the
            architecture shares its weights.
        generator: The source of the random starting values; torch's own by default.

    Attributes:
        weight: All weights in one vector, laid out as `plan.blocks` says: logits if normalised,
            logarithms if positive, and the weights themselves if signed.

    >>> from convac import Geometry
    >>> model = ConvAC(Architecture(Geometry.square((4, 4)), features=3, widths=8, outputs=2))
    >>> model(torch.rand(5, 4, 4)).shape
    torch.Size([5, 2])
    """

    def __init__(
        self,
        architecture: Architecture,
        representation: str | Sequence[str] | nn.Module = "gaussian",
        weights: str | None = None,
        *,
        patch: int | Sequence[int] | Sequence[Sequence[int]] = 1,
        channels: int = 1,
        levels: int | Sequence[int | None] | None = None,
        share_representation: bool | None = None,
        generator: torch.Generator | None = None,
    ) -> None:
        super().__init__()
        if not isinstance(architecture, Architecture):
            raise TypeError(f"expected an Architecture, not {architecture!r}")
        plan = architecture.plan
        integer("the number of weights", plan.weight_count, most=MAX_WEIGHTS)
        self.architecture = architecture
        # Asked here, since `torch.compile` cannot trace the first use of a cached property.
        self._gaps_need = "" if architecture.is_multilinear else architecture.multilinear_needs
        self.weight_kind = weights or ("normalized" if plan.multiplies else "signed")
        one_of("weights", self.weight_kind, KINDS)
        self.patches = Patches(architecture.geometry.shape, patch, channels)

        if share_representation is None:
            share_representation = architecture.sharing != "none"
        layout = FeatureLayout(
            plan.leaves, self.patches.size, plan.features, share_representation, levels
        )
        choice: Any = representation
        if is_several(choice) and not isinstance(choice, str | nn.Module):
            choice = list(choice)
        self.representation_name = "custom" if isinstance(choice, nn.Module) else choice
        self.representation = make_representation(choice, self.patches, layout, generator)
        self.weight = nn.Parameter(initial_vector(plan, self.weight_kind, generator))
        self.bias = nn.Parameter(torch.zeros(plan.bias_count)) if architecture.has_bias else None
        self.engine = Engine(plan)
        self.register_state_dict_post_hook(_record_meaning)  # type: ignore[no-untyped-call]
        self.register_load_state_dict_pre_hook(_check_meaning)  # type: ignore[no-untyped-call]
        self.register_load_state_dict_pre_hook(_check_real)  # type: ignore[no-untyped-call]

    @property
    def plan(self) -> Plan:
        """The architecture's wiring, as flat arrays."""
        return self.engine.plan

    @property
    def is_density(self) -> bool:
        """Whether each output is a probability density p(x | y)."""
        normalized = self.weight_kind == "normalized" and isinstance(self.representation, Density)
        return normalized and self.architecture.is_multilinear

    @property
    def is_signed_product(self) -> bool:
        """Whether it is a tensor network as physicists have them: products, and signed weights."""
        return self.weight_kind == "signed" and self.plan.multiplies

    def forward(self, x: Tensor | ArrayLike) -> Tensor:
        """Return log |h| as (batch, outputs), in float64; a rectifier network returns h itself.

        `x` is flat or in the image's shape. NaN marks a missing value, which is integrated out.
        """
        return self.engine(self.engine_parameters(), self.leaves(x))[1]

    def slog(self, x: Tensor | ArrayLike) -> tuple[Tensor, Tensor]:
        """Return the sign of h and log |h|, each as (batch, outputs). Neither can overflow."""
        sign, scores = self.engine(self.engine_parameters(), self.leaves(x))
        return sign, scores if self.plan.multiplies else scores.abs().log()

    def values(self, x: Tensor | ArrayLike) -> Tensor:
        """Return h itself, as (batch, outputs). In a large network it can overflow.

        Unlike `sign * log.exp()` from `slog`, it has the right gradient where h is zero.
        """
        leaves = self.leaves(x)
        sign, scores = self.engine(self.engine_parameters(), leaves)
        if not self.plan.multiplies:
            return scores
        return self._with_zeros(leaves, sign, sign * scores.exp(), Scaled.plain)

    def logits(self, x: Tensor | ArrayLike) -> Tensor:
        """Return (batch, outputs) class scores, ready for a softmax or a cross-entropy.

        For most networks that is what `forward` returns. A signed product network gives h itself,
        which can be of any size, so each input's outputs are scaled to a length of `LOGIT_LENGTH`.
        """
        return self.logits_of(self.leaves(x))

    def logits_of(self, leaves: Leaves) -> Tensor:
        """Return `logits`, given what `leaves` made of the inputs."""
        sign, scores = self.engine(self.engine_parameters(), leaves)
        if not self.is_signed_product:
            return scores
        if self.architecture.outputs == 1:
            raise ValueError("signed logits need outputs=2 or more; for one output, use values(x)")
        log_squares = (2 * scores).clamp(min=_LOWEST_LOG).log_softmax(1)
        direction = sign * (log_squares / 2).exp()
        return LOGIT_LENGTH * self._with_zeros(
            leaves, sign, direction, lambda h: functional.normalize(h.aligned(1)[0])
        )

    def _with_zeros(
        self, leaves: Leaves, sign: Tensor, found: Tensor, of_h: Callable[[Scaled], Tensor]
    ) -> Tensor:
        """Redo the inputs that have an output of zero, whose gradient no logarithm can carry."""
        if torch.compiler.is_compiling() or is_mapped(sign) or sign.all():
            return found
        has_zero = (sign == 0).any(1)
        h = exact_values(self.plan, self.engine_parameters(), select_samples(leaves, has_zero))
        return found.index_put((has_zero,), of_h(h))

    def exact(self, x: Tensor | ArrayLike) -> Tensor:
        """Return what `forward` does, computed slowly in float64, as a reference."""
        return exact_scores(self.plan, self.engine_parameters(), self.leaves(x))[1]

    def read(self, x: Tensor | ArrayLike) -> Tensor:
        """Return inputs as a tensor of floats, in the shape that they came in."""
        if not isinstance(x, Tensor):
            x = _from_array(x).to(self.weight.device)
        if x.is_complex():
            raise ValueError("inputs must be real numbers, not complex ones")
        exact = torch.promote_types(self.weight.dtype, torch.float32)  # bfloat16 would round codes
        return x if x.is_floating_point() else x.to(exact)

    def leaves(self, x: Tensor | ArrayLike) -> Leaves:
        """Cut inputs into patches, and describe their features for the engine."""
        patches = self.patches.cut(self.read(x))
        if self._gaps_need:
            remedy = f"missing values need a network with {self._gaps_need}"
            # The sum is a quick first pass.
            if torch.compiler.is_compiling() or may_hold(~patches.sum().isfinite()):
                refuse(patches, patches.isnan(), remedy)
                refuse(patches, patches.isinf(), "inputs must be finite")
        leaves: Leaves = self.representation(patches)
        return leaves

    def engine_parameters(self) -> Parameters:
        """Return the weight vector, its kind and the biases, as an engine takes them."""
        if self.weight.is_complex():
            raise ValueError(_NOT_COMPLEX)
        return Parameters(self.weight, self.weight_kind, self.bias)

    def weights(self) -> Tensor:
        """Return all weights as one float64 vector: their values, not logits or logarithms.

        `plan.blocks[i].of(vector)` cuts out one layer's matrices.
        """
        return self.engine_parameters().double().weights(self.plan)

    @torch.no_grad()
    def set_weights(
        self, weights: Tensor | ArrayLike, biases: Tensor | ArrayLike | None = None
    ) -> None:
        """Set all weights, from a vector laid out as `weights()` is.

        A normalised model scales each row to sum to one. A rectifier network keeps its biases,
        unless new ones are given.
        """
        vector = _real_weights(weights)
        if vector.shape != self.weight.shape:
            raise ValueError(f"expected {len(self.weight)} weights, not {tuple(vector.shape)}")
        stored = self._stored(vector, [block.of(vector) for block in self.plan.blocks])
        if biases is not None:
            if self.bias is None:
                raise ValueError("only a rectifier network has biases")
            offsets = _real_weights(biases)
            if offsets.shape != self.bias.shape or not offsets.isfinite().all():
                raise ValueError(f"expected {len(self.bias)} finite biases")
            self.bias.copy_(offsets)
        self.weight.copy_(stored)

    def region_weights(self, patches: Part | int, which: int | None = None) -> Tensor:
        """Return the weights of the region that covers some patches, in float64.

        A full core is (bond, *each child's bond), with the children in their window's order. With
        diagonal cores it is the (out, in) matrix that convolves the region's channels; a wide
        kernel has `in` columns for each tap, row by row. The root's first axis is the outputs.

        Args:
            patches: A patch's number, or several in any form that `partition` takes.
            which: Which matrix, counted upward from 0, if the same patches have several: in a block
                of convolutions, above a window of one region, or in a blend.
        """
        block, number, shape = find_matrix(self.architecture, patches, which)
        return block.of(self.weights())[number].reshape(shape).clone()

    @torch.no_grad()
    def set_region_weights(
        self, patches: Part | int, weights: Tensor | ArrayLike, which: int | None = None
    ) -> None:
        """Set the array that `region_weights` returns.

        A shared matrix changes for all its regions, and normalised rows are scaled to sum to one.
        """
        block, number, shape = find_matrix(self.architecture, patches, which)
        array = _real_weights(weights)
        if array.shape != shape:
            raise ValueError(f"expected weights of shape {shape}, not {tuple(array.shape)}")
        matrix = array.flatten(1)
        block.of(self.weight.detach())[number].copy_(self._stored(matrix, [matrix]))

    def _stored(self, weights: Tensor, matrices: list[Tensor]) -> Tensor:
        """Check weights, which hold these matrices, and return them as `weight` keeps them."""
        if not weights.isfinite().all():
            raise ValueError("the weights must be finite")
        if self.weight_kind != "signed" and (weights < 0).any():
            raise ValueError("negative weights need a model with weights='signed'")
        if self.weight_kind == "normalized" and not all(each.any(-1).all() for each in matrices):
            raise ValueError("a row of zeros cannot sum to one: use weights='positive'")
        return weights if self.weight_kind == "signed" else weights.log()

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "ConvAC":
        """Refuse a conversion to complex numbers, before it changes anything."""
        if fn(self.weight.new_empty(0)).is_complex():
            raise ValueError(_NOT_COMPLEX)
        super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        return self

    def snapshot(self) -> Snapshot:
        """Return a NumPy copy, which is what `separation_rank` and the other analyses read."""
        representation = copy.deepcopy(self.representation)
        shape = (self.plan.leaves, self.plan.features, self.plan.features)

        def gram() -> NDArray[np.float64]:
            with torch.no_grad():
                products, top = Scaled(*(p.flatten(1) for p in representation.gram())).aligned(1)
            products = products * top.clamp(-_GRAM_RANGE, _GRAM_RANGE).exp()
            return np.broadcast_to(products.reshape(-1, *shape[1:]).cpu().numpy(), shape)

        return Snapshot(
            architecture=self.architecture,
            plan=self.plan.with_dimensions(representation.dimensions()),
            weights=self.weights().detach().cpu().numpy(),
            shared_features=representation.has_like_leaves(),
            gram=gram,
            repeats_features=representation.repeats_features,
            knows_dimensions=representation.knows_dimensions(),
            knows_relations=representation.knows_relations(),
            has_indicators=representation.has_indicators,
            biases=None if self.bias is None else self.bias.detach().double().cpu().numpy().copy(),
        )

    def extra_repr(self) -> str:
        return f"{self.architecture!r}, weights={self.weight_kind!r}"


def _meaning(model: ConvAC) -> str:
    """Tell apart networks whose weights have the same shape, but would not mean the same."""
    checksum = zlib.crc32(json.dumps(model.architecture.to_dict(), sort_keys=True).encode())
    return f"{model.architecture!r} ({checksum:08x}) with {model.weight_kind} weights"


def _record_meaning(model: ConvAC, _: Any, prefix: str, metadata: dict[str, Any]) -> None:
    metadata["meaning"] = _meaning(model)


def _check_meaning(
    model: ConvAC, _: Any, prefix: str, metadata: dict[str, Any], *rest: Any
) -> None:
    if "meaning" in metadata and metadata["meaning"] != _meaning(model):
        raise ValueError(
            f"the state is that of {metadata['meaning']}, and this is {_meaning(model)}. "
            "To copy its numbers all the same, pass dict(state)"
        )


def _check_real(model: ConvAC, state: dict[str, Any], prefix: str, *rest: Any) -> None:
    own = (
        state.get(prefix + name) for name, each in model.named_parameters() if not each.is_complex()
    )
    if any(isinstance(each, Tensor) and each.is_complex() for each in own):
        raise ValueError(_NOT_COMPLEX)


def _real_weights(weights: Tensor | ArrayLike) -> Tensor:
    if not isinstance(weights, Tensor):
        weights = _from_array(weights)
    if weights.is_complex():
        raise ValueError(_NOT_COMPLEX)
    return weights.double()


def _from_array(x: ArrayLike) -> Tensor:
    """Copy an array or nested lists. None, and what a masked array hides, become NaN."""
    array: NDArray[Any] = np.ma.asarray(x)
    if np.ma.is_masked(array) or array.dtype.kind not in "biufc" or not array.dtype.isnative:
        array = np.ma.filled(array.astype(float), np.nan)
    return torch.from_numpy(np.array(array))
