"""Accuracy on MNIST-like images as pixels go missing, beside a CNN that is told which are.

python benchmarks/images.py IDX_FOLDER [--methods quick default shallow accurate cnn]
"""

import argparse
import time
from pathlib import Path

import numpy as np
import torch
from torch import nn

import convac
from convac.data.files.arrays import open_array
from convac.data.masking import hide, mask

TESTS = [
    *(("random", share) for share in (0, 0.25, 0.5, 0.75, 0.9, 0.95)),
    *(("rectangle", share) for share in (0.1, 0.25, 0.5)),
]
CLASSIFIERS = {
    "quick": {"preset": "quick"},
    "default": {},
    "shallow": {"shallow_members": True},
    "accurate": {"preset": "accurate"},
}


def read(folder, split):
    names = f"{split}-images-idx3-ubyte.gz", f"{split}-labels-idx1-ubyte.gz"
    return [open_array(folder / name).read() for name in names]


def with_mask(images):
    x = torch.from_numpy(images.astype(np.float32)) / 255
    return torch.stack([x.nan_to_num(), x.isnan().float()], 1).to(memory_format=torch.channels_last)


def fit_cnn(images, labels, epochs=8, batch=128):
    """Train a LeNet that reads the mask as a second channel; each image hides a share U(0, 0.9)."""
    torch.manual_seed(0)
    random = np.random.default_rng(0)
    network = nn.Sequential(
        *(nn.Conv2d(2, 20, 5), nn.MaxPool2d(2), nn.ReLU()),
        *(nn.Conv2d(20, 50, 5), nn.MaxPool2d(2), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(800, 256), nn.ReLU(), nn.Linear(256, 10)),
    ).to(memory_format=torch.channels_last)
    optimiser = torch.optim.Adam(network.parameters(), fused=True)
    steps = len(images) // batch
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.003, total_steps=epochs * steps)
    for _ in range(epochs):
        for rows in random.permutation(len(images))[: steps * batch].reshape(steps, batch):
            hidden = hide(images[rows].astype(np.float32), random.uniform(0, 0.9, batch), random)
            targets = torch.from_numpy(labels[rows]).long()
            optimiser.zero_grad()
            nn.functional.cross_entropy(network(with_mask(hidden)), targets).backward()
            optimiser.step()
            schedule.step()

    @torch.no_grad()
    def predict(images):
        return torch.cat([network(x).argmax(1) for x in with_mask(images).split(500)]).numpy()

    return predict


def fit(method, images, labels):
    """Return a function from images to labels."""
    if method == "cnn":
        return fit_cnn(images, labels)
    return (
        convac.ConvACClassifier(random_state=0, **CLASSIFIERS[method]).fit(images, labels).predict
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds the four gzipped IDX files")
    methods = [*CLASSIFIERS, "cnn"]
    parser.add_argument("--methods", nargs="+", choices=methods, default=methods)
    arguments = parser.parse_args()
    training, (images, labels) = read(arguments.folder, "train"), read(arguments.folder, "t10k")
    print("method", "CPU s", *(f"{pattern} {share}" for pattern, share in TESTS), sep=" | ")
    for method in arguments.methods:
        start = time.process_time()
        predict = fit(method, *training)
        seconds = time.process_time() - start
        hidden = (mask(images, share, np.random.default_rng(1), kind) for kind, share in TESTS)
        accuracies = [f"{100 * np.mean(predict(each) == labels):.2f}" for each in hidden]
        print(method, f"{seconds:.0f}", *accuracies, sep=" | ", flush=True)


if __name__ == "__main__":
    main()
