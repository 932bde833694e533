"""Refuse a network that an analysis does not cover. `what` names the analysis in the message."""

from convac.structure.architecture import Architecture


def require_products(architecture: Architecture, what: str, average_skips: bool = False) -> None:
    """Refuse a network that is no tensor decomposition. With `average_skips`, those pass."""
    require_decomposable(architecture, what)
    require_polynomial(architecture, what, average_skips)


def require_polynomial(architecture: Architecture, what: str, average_skips: bool = True) -> None:
    """Refuse a network whose output is no polynomial in its features. Windows may overlap."""
    usual = {"activation": ["linear"], "pool": ["product"]}
    if architecture.connections:
        usual["skip_pool"] = ["product", "average"] if average_skips else ["product"]
    for name, allowed in usual.items():
        if getattr(architecture, name) not in allowed:
            raise ValueError(
                f"{what} needs linear activation and product pooling, and this network has "
                f"{name}={getattr(architecture, name)!r}: use {name}={allowed[0]!r}"
            )


def require_decomposable(architecture: Architecture, what: str) -> None:
    """Refuse overlapping windows."""
    if architecture.kernel > 1 and not architecture.plan.is_decomposable:
        raise ValueError(
            f"{what} needs a decomposable network, and with kernel={architecture.kernel} the "
            "windows overlap, so that a patch enters a product more than once: use kernel=1"
        )


def require_diagonal(architecture: Architecture, what: str) -> None:
    """Refuse full cores, for what concerns skips: they have none."""
    if architecture.cores == "full":
        raise ValueError(
            f"{what} concerns skips between diagonal cores, and this network has cores='full', "
            "which take no skips"
        )
