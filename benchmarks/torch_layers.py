"""Time a training step against the same network in plain torch.nn layers.

    python benchmarks/torch_layers.py

Both sides hold the same weights, and their scores are compared first. Both take fused Adam. The
torch.nn side gets its inputs already one-hot, and the faster of its two memory formats. It
multiplies in logarithms, with one scale for each image, which is quicker than one for each window.
"""

import os
import sys
from statistics import median

import torch
from timing import seconds
from torch import nn

from convac.data.blobs import make_blobs
from convac.experiments.pooling_runs import authors_network

CASES = [
    ("ReLU-max", "square", 16, 0, 1, 64),
    ("ReLU-average", "square", 16, 0, 1, 64),
    ("ReLU-max", "mirror", 16, 0, 1, 64),
    ("ReLU-max", "square", 16, 1, 1, 64),
    ("ReLU-average", "square", 4, 0, 1, 8),
    ("ReLU-average", "square", 64, 0, 1, 256),
    ("ReLU-average", "square", 256, 0, 1, 64),
    ("ConvAC", "square", 8, 0, 3, 64),
    ("ConvAC", "square", 16, 0, 3, 64),
    ("ConvAC", "square", 64, 0, 3, 64),
    ("ConvAC", "square", 16, 0, 3, 256),
    ("ReLU-max", "square", 16, 0, 3, 64),
    ("ReLU-average", "square", 16, 0, 3, 64),
    ("ReLU-max", "square", 16, 1, 3, 64),
    ("ReLU-max", "square", 64, 0, 3, 64),
]
"""Network, geometry, width, growth, kernel and batch size."""
RUNS = 5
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


def convolutions(model):
    """Return a fully shared model's layers, with its weights."""
    plan, layers = model.plan, nn.ModuleList()
    for number, block in enumerate(plan.blocks):
        side = model.architecture.kernel if number < len(plan.levels) else 1
        channels, has_bias = block.columns // side**2, model.bias is not None
        layers.append(nn.Conv2d(channels, block.rows, side, padding="same", bias=has_bias))
        weights = block.of(model.weight.data).view(block.rows, side, side, channels)
        layers[-1].weight.data.copy_(weights.permute(0, 3, 1, 2))
        if has_bias:
            layers[-1].bias.data.copy_(model.bias.data[block.bias_offset :][: block.rows])
    return layers


class Rectifier(nn.Module):
    """A fully shared rectifier network of growth 0 or 1."""

    def __init__(self, model):
        super().__init__()
        network = model.architecture
        self.grows = network.growth > 0
        self.arrange = Reflections() if network.geometry.name == "mirror" else nn.Identity()
        self.pool = nn.MaxPool2d(2) if network.pool == "max" else nn.AvgPool2d(2)
        self.relu = nn.ReLU(inplace=True)
        self.layers = convolutions(model)

    def forward(self, x):
        newest = x
        for layer in self.layers[:-1]:
            skipped = [self.pool(self.arrange(newest))] if self.grows else []
            newest = self.pool(self.relu(layer(self.arrange(x))))
            x = torch.cat([newest, *skipped], 1) if self.grows else newest
        return self.layers[-1](x).flatten(1)


class Product(nn.Module):
    """A fully shared square ConvAC, whose layers hold the logarithms of its weights."""

    def __init__(self, model):
        super().__init__()
        self.layers, self.pool = convolutions(model), nn.AvgPool2d(2, divisor_override=1)

    def forward(self, x):
        def convolve(layer, values):
            return nn.functional.conv2d(values, layer.weight.exp(), padding="same").log()

        logs, scale = convolve(self.layers[0], x), 0
        for layer in self.layers[1:]:
            logs = self.pool(logs)
            top = logs.detach().amax((1, 2, 3), keepdim=True)
            logs, scale = convolve(layer, (logs - top).exp()), 4 * scale + top
        return (logs + scale).flatten(1)


def step_seconds(model, x, labels):
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-5, fused=True)

    def step():
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x), labels).backward()
        optimizer.step()

    return seconds(step, budget=0.2)


def compare(network, geometry, width, growth, kernel, images, labels):
    options = {"growth": growth, "skip_pool": "max", "kernel": kernel}
    model, kind = authors_network(network, geometry, width, **options), Product
    if model.bias is not None:
        model.bias.data.fill_(0.05)
        kind = Rectifier
    one_hot = torch.stack([1 - images, images], 1)
    peers = []
    for layout in torch.contiguous_format, torch.channels_last:
        plain, x = kind(model).to(memory_format=layout), one_hot.to(memory_format=layout)
        torch.testing.assert_close(plain(x), model(images).float(), rtol=1e-4, atol=1e-4)
        peers.append(step_seconds(plain, x, labels))
    return step_seconds(model, images, labels), min(peers)


def main():
    torch.set_flush_denormal(True)
    images, labels = map(torch.from_numpy, make_blobs(400).task("symmetry"))
    print("| Network | Geometry | Width | Growth | Kernel | Batch | convac, ms | Times torch.nn |")
    print("| --- " * 8 + "|")
    for *case, batch in CASES:
        runs = [compare(*case, images[:batch].float(), labels[:batch]) for _ in range(RUNS)]
        ratios = sorted(theirs / ours for ours, theirs in runs)
        ratio = f"{median(ratios):.1f} ({ratios[0]:.1f} to {ratios[-1]:.1f})"
        cells = *case, batch, f"{1e3 * median(ours for ours, _ in runs):.2f}", ratio
        print("|", " | ".join(map(str, cells)), "|", flush=True)


if __name__ == "__main__":
    if not MALLOC.keys() <= os.environ.keys():  # keeps large tensors off fresh pages
        os.execve(sys.executable, [sys.executable, *sys.argv], os.environ | MALLOC)
    main()
