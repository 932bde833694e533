"""Choose how to run a plan: fused kernels where they apply, and the exact walk elsewhere."""

from typing import Any, final

from torch import Tensor

from convac.engine.exact import exact_scores
from convac.engine.leaves import Leaves
from convac.engine.parameters import Parameters
from convac.structure.plan import Plan


@final
class Engine:
    """Runs one plan, and keeps what it has compiled for it."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan

    def __call__(self, parameters: Parameters, leaves: Leaves) -> tuple[Tensor, Tensor]:
        """Return the sign of h and the scores, as `exact_scores` does."""
        return exact_scores(self.plan, parameters, leaves)

    def __reduce__(self) -> tuple[Any, ...]:
        return Engine, (self.plan,)
