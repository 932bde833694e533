"""One training run on the blob benchmark, with Cohen and Shashua's settings."""

from typing import Any, NamedTuple

import torch
from numpy.typing import NDArray

from convac.data.blobs import SIDE, TASKS, Blobs
from convac.learning.recipe import Recipe
from convac.learning.starts import start_two_features
from convac.learning.training import train
from convac.model.convac import ConvAC
from convac.structure.architecture import Architecture
from convac.structure.checks import one_of
from convac.structure.geometry import Geometry

NETWORKS = {
    "ConvAC": {"activation": "linear", "pool": "product"},
    "ReLU-max": {"activation": "relu", "pool": "max"},
    "ReLU-average": {"activation": "relu", "pool": "average"},
}
GEOMETRIES = ("square", "mirror")
CONTESTS = (
    *((geometry, task, 1) for geometry in GEOMETRIES for task in TASKS),
    ("square", "symmetry", 3),
)
"""Each geometry, task and kernel. The last asks whether overlaps make up for the wrong geometry."""
STEPS = 15_000
_WEIGHT_DECAY = 1e-4


class Case(NamedTuple):
    """What one run trains. Its `settings` are the "authors" own, or "quick" ones."""

    network: str
    geometry: str
    task: str
    width: int = 16
    settings: str = "authors"
    steps: int = STEPS
    kernel: int = 1


def authors_architecture(network: str, geometry: str, width: int = 16, **more: Any) -> Architecture:
    """Return five levels over one-hot pixels, with one matrix to a level."""
    one_of("network", network, list(NETWORKS))
    options: dict[str, Any] = {"outputs": 2, "sharing": "full", **NETWORKS[network], **more}
    return Architecture(Geometry.named(geometry, (SIDE, SIDE)), 2, width, **options)


def authors_network(
    network: str, geometry: str, width: int = 16, seed: int = 0, **more: Any
) -> ConvAC:
    """Return an untrained model. `more` goes to the architecture."""
    architecture = authors_architecture(network, geometry, width, **more)
    generator = torch.Generator().manual_seed(seed)
    if architecture.has_bias:
        return ConvAC(architecture, "one-hot", "signed", generator=generator)
    model = ConvAC(architecture, "one-hot", "positive")
    torch.nn.init.uniform_(model.weight, -1, 1, generator)
    return model


def authors_recipe(network: str, steps: int = STEPS) -> Recipe:
    """Return Adam's settings: batches of 64, and a tenth of the rate for the last fifth."""
    if network == "ConvAC":
        return Recipe(steps, rate=0.003, betas=(0.9, 0.9), eps=1e-16, schedule="step")
    return Recipe(steps, rate=0.001, betas=(0.9, 0.999), schedule="step")


def quick_network(geometry: str, width: int = 16, seed: int = 0, kernel: int = 1) -> ConvAC:
    """Return the authors' ConvAC with normalised weights, which needs a tenth of the steps."""
    architecture = authors_architecture("ConvAC", geometry, width, kernel=kernel)
    model = ConvAC(architecture, "one-hot", generator=torch.Generator().manual_seed(seed))
    start_two_features(model)  # a lopsided random draw can stall the whole run
    return model


def quick_recipe(steps: int = 1000) -> Recipe:
    """Return the settings that suit `quick_network`."""
    return Recipe(steps, rate=0.1)


def train_and_test(blobs: Blobs) -> tuple[Blobs, Blobs]:
    """Split off the last sixth of the images, as the authors did with 5,000 of 30,000."""
    border = len(blobs) - len(blobs) // 6
    return blobs[:border], blobs[border:]


def trained(case: Case, training: Blobs, seed: int = 0) -> ConvAC:
    """Train one case's network on the blobs given."""
    network, geometry, task, width, settings, steps, kernel = case
    one_of("settings", settings, ("authors", "quick"))
    if settings == "quick" and network == "ConvAC":
        model, recipe = quick_network(geometry, width, seed, kernel), quick_recipe(steps)
    else:
        model = authors_network(network, geometry, width, seed, kernel=kernel)
        recipe = (
            authors_recipe(network, steps) if settings == "authors" else Recipe(steps, rate=0.01)
        )
    if model.architecture.has_bias:
        # The authors' weight decay is part of the gradient, which a recipe's is not.
        weight = model.weight.data
        model.weight.register_hook(lambda gradient: gradient.add(weight, alpha=_WEIGHT_DECAY))
    train(model, *training.task(task), recipe, seed=seed, show_progress=False)
    return model


@torch.no_grad()
def accuracy(model: ConvAC, images: NDArray[Any], labels: NDArray[Any]) -> float:
    """Return the share of images whose highest score is their label's."""
    return float((model(images).argmax(1).numpy() == labels).mean())
