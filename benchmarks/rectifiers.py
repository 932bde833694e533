"""Time a training step of rectifier networks against the same networks in plain torch.nn layers.

    python benchmarks/rectifiers.py

Both sides hold the same weights, and their scores are compared first. Both take fused Adam. The
torch.nn side gets its inputs already one-hot, and the faster of its two memory formats.
"""

import os
import sys

import torch
from timing import seconds
from torch import nn

from convac.data.blobs import make_blobs
from convac.experiments.pooling_runs import authors_network

CASES = [
    ("ReLU-max", "square", 16, 0, 64),
    ("ReLU-average", "square", 16, 0, 64),
    ("ReLU-max", "mirror", 16, 0, 64),
    ("ReLU-max", "square", 16, 1, 64),
    ("ReLU-average", "square", 4, 0, 8),
    ("ReLU-average", "square", 64, 0, 256),
    ("ReLU-average", "square", 256, 0, 64),
]
"""Network, geometry, width, growth and batch size."""
MALLOC = {"MALLOC_MMAP_THRESHOLD_": str(2**32), "MALLOC_TRIM_THRESHOLD_": str(2**32)}


class Reflections(nn.Module):
    """Puts each position next to its reflections, so that 2 x 2 pooling is mirror pooling."""

    def forward(self, x):
        side = x.shape[-1]
        half = torch.arange(side // 2)
        order = torch.stack([half, side - 1 - half], 1).flatten()
        pixels = (order[:, None] * side + order).flatten()
        if x.is_contiguous():
            return x.flatten(2).index_select(2, pixels).view_as(x)
        moved = x.permute(0, 2, 3, 1)
        return moved.flatten(1, 2).index_select(1, pixels).view_as(moved).permute(0, 3, 1, 2)


class Plain(nn.Module):
    """A fully shared rectifier network of growth 0 or 1, with a model's weights."""

    def __init__(self, model):
        super().__init__()
        network = model.architecture
        self.grows = network.growth > 0
        self.arrange = Reflections() if network.geometry.name == "mirror" else nn.Identity()
        self.pool = nn.MaxPool2d(2) if network.pool == "max" else nn.AvgPool2d(2)
        self.relu = nn.ReLU(inplace=True)
        self.layers = nn.ModuleList()
        for block in model.plan.blocks:
            layer = nn.Conv2d(block.columns, block.rows, 1)
            layer.weight.data.copy_(block.of(model.weight.data).view_as(layer.weight))
            layer.bias.data.copy_(model.bias.data[block.bias_offset :][: block.rows])
            self.layers.append(layer)

    def forward(self, x):
        newest = x
        for layer in self.layers[:-1]:
            skipped = [self.pool(self.arrange(newest))] if self.grows else []
            newest = self.pool(self.relu(layer(self.arrange(x))))
            x = torch.cat([newest, *skipped], 1) if self.grows else newest
        return self.layers[-1](x).flatten(1)


def step_seconds(model, x, labels):
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-5, fused=True)

    def step():
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x), labels).backward()
        optimizer.step()

    return seconds(step, budget=0.25)


def compare(network, geometry, width, growth, images, labels):
    model = authors_network(network, geometry, width, growth=growth, skip_pool="max")
    model.bias.data.fill_(0.05)
    one_hot = torch.stack([1 - images, images], 1)
    peers = []
    for layout in torch.contiguous_format, torch.channels_last:
        plain, x = Plain(model).to(memory_format=layout), one_hot.to(memory_format=layout)
        torch.testing.assert_close(plain(x), model(images), rtol=1e-4, atol=1e-4)
        peers.append(step_seconds(plain, x, labels))
    return step_seconds(model, images, labels), min(peers)


def main():
    torch.set_flush_denormal(True)
    images, labels = map(torch.from_numpy, make_blobs(400).task("symmetry"))
    print("| Network | Geometry | Width | Growth | Batch | convac, ms | torch.nn, ms | Ratio |")
    print("| --- " * 8 + "|")
    for *case, batch in CASES:
        ours, theirs = compare(*case, images[:batch].float(), labels[:batch])
        cells = *case, batch, f"{1e3 * ours:.2f}", f"{1e3 * theirs:.2f}", f"{theirs / ours:.1f}x"
        print("|", " | ".join(map(str, cells)), "|", flush=True)


if __name__ == "__main__":
    if not MALLOC.keys() <= os.environ.keys():  # keeps large tensors off fresh pages
        os.execve(sys.executable, [sys.executable, *sys.argv], os.environ | MALLOC)
    main()
