"""One of several processes that run `JOB FOLDER`. The tests also call the jobs in one process."""

import itertools
import os
import sys
from pathlib import Path

import numpy as np
import torch

from convac import Architecture, ConvAC, Geometry
from convac.learning import distributed, training
from convac.learning.em import train_em
from convac.learning.recipe import Recipe

X = np.random.default_rng(0).normal(size=(100, 6)).astype(np.float32)
Y = (X[:, 0] * X[:, 3] > 0).astype(int)


def network(seed=0):
    architecture = Architecture(Geometry.sequence(6), features=3, widths=4, outputs=2)
    return ConvAC(architecture, generator=torch.Generator().manual_seed(seed))


def fitted(trainer, seed=0, **options):
    """The batch is odd, so that the processes' shares differ."""
    model, recipe = network(seed), Recipe(steps=12, batch_size=33, missing=0.5, checks=3)
    history = trainer(model, X, Y, recipe, sample_weight=1 + Y, **options)
    return model.state_dict(), history.loss, model.engine.fused_samples


def refusal(call):
    try:
        call()
    except ValueError as error:
        return str(error)


def together(folder, rank):
    (folder / f"broken{rank}").write_text("text")
    timed = training.train(network(), X, Y, Recipe(steps=10**6, time_budget=0.2))
    return {
        "resumed": fitted(training.train, checkpoint=folder / "checkpoint"),
        "adam": fitted(training.train, seed=rank),
        "em": fitted(train_em, seed=rank),
        "timed": timed.step,
        "other data": refusal(lambda: training.train(network(), X + rank, Y)),
        "broken": refusal(lambda: fitted(training.train, checkpoint=folder / f"broken{rank}")),
    }


def dying(folder, rank):
    """The second process dies at its sixth step."""
    training.SECONDS_BETWEEN_CHECKPOINTS, steps = 0, itertools.count(1)

    def before_step(done):
        if next(steps) == 6 and rank == 1:
            os._exit(9)

    return fitted(training.train, before_step=before_step, checkpoint=folder / "checkpoint")


if __name__ == "__main__":
    job, folder, rank = globals()[sys.argv[1]], Path(sys.argv[2]), int(os.environ["RANK"])
    with distributed.joined():
        torch.save(job(folder, rank), folder / f"result{rank}")
