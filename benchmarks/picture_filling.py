"""Fill gaps in MNIST-like test images, and draw samples, with `ConvACDensity`'s defaults.

python benchmarks/picture_filling.py IDX_FOLDER [--sheets docs/images]

Errors are mean squares over the gaps, for pixels from 0 to 1. The peers learn the lower half from
the upper one, and so fill no other gaps. The last 2,000 training images choose their setting.
"""

import argparse
import copy
import dataclasses
import time
from pathlib import Path

import numpy as np
import torch
from images import read
from PIL import Image
from sklearn.linear_model import Ridge

import convac
from convac.data.masking import mask

VALIDATION, COMPARED, COLUMNS = 2000, 1000, 16
NEIGHBOURS = 3, 5, 10, 20, 40


def without_lower_half(images):
    holed = images.astype(np.float32)
    holed[:, images.shape[1] // 2 :] = np.nan
    return holed


def error(density, holed, truth):
    return np.square((density.impute(holed) - truth)[np.isnan(holed)] / 255).mean()


def flat(images):
    return torch.from_numpy(images.reshape(len(images), -1).astype(np.float32) / 255)


def nearest(queries, known, count):
    """Return the distances and the rows of each query's nearest neighbours."""
    found = [torch.cdist(part, known).topk(count, largest=False) for part in queries.split(500)]
    return [torch.cat(each) for each in zip(*found, strict=True)]


def ridge(upper, lower, queries):
    models = (Ridge(alpha).fit(upper.numpy(), lower.numpy()) for alpha in (1, 10, 100))
    return [torch.from_numpy(each.predict(queries.numpy())) for each in models]


def neighbours(upper, lower, queries):
    rows = nearest(queries, upper, max(NEIGHBOURS))[1]
    return [lower[rows[:, :count]].mean(1) for count in NEIGHBOURS]


def peer_error(fills, training, test):
    """`fills` gives a peer's lower halves for each of its settings."""
    (upper, lower), (queries, truth) = flat(training).chunk(2, 1), flat(test).chunk(2, 1)
    tried = fills(upper[:-VALIDATION], lower[:-VALIDATION], upper[-VALIDATION:])
    best = np.argmin([(each.clamp(0, 1) - lower[-VALIDATION:]).square().mean() for each in tried])
    return (fills(upper, lower, queries)[best].clamp(0, 1) - truth).square().mean().item()


def save_sheet(images, path):
    rows = [np.hstack(images[at : at + COLUMNS]) for at in range(0, len(images), COLUMNS)]
    sheet = np.nan_to_num(np.vstack(rows), nan=128).astype(np.uint8).repeat(2, 0).repeat(2, 1)
    Image.fromarray(sheet).quantize(16).save(path, optimize=True, bits=4)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds the four gzipped IDX files")
    parser.add_argument("--sheets", type=Path, help="a folder for a sheet of samples")
    arguments = parser.parse_args()
    training, test = read(arguments.folder, "train")[0], read(arguments.folder, "t10k")[0]
    start = time.process_time()
    density = convac.ConvACDensity(random_state=0).fit(training)
    print(f"fit: {time.process_time() - start:.0f} CPU s", flush=True)
    if arguments.sheets:
        save_sheet(density.sample(64), arguments.sheets / "sheet-samples.png")

    deep, joint = copy.copy(density), density.joint_
    shallow = dataclasses.replace(joint.shallow, pictures=())
    deep.joint_ = dataclasses.replace(joint, shallow=shallow)
    some, random = test[:COMPARED], np.random.default_rng(1)
    cases = {"lower half": (without_lower_half(test), test)}
    for pattern, share in ("rectangle", 0.25), ("random", 0.5), ("random", 0.9):
        cases[f"{pattern} {share}"] = mask(some, share, random, pattern), some
    print("method", *cases, sep=" | ")
    for name, model in {"convac": density, "its deep networks alone": deep}.items():
        print(name, *(f"{error(model, *case):.4f}" for case in cases.values()), sep=" | ")
    for peer in ridge, neighbours:
        print(peer.__name__, f"{peer_error(peer, training, test):.4f}", sep=" | ")

    known, seen = flat(training), training[:COMPARED]
    print(f"lower half of training images: {error(density, without_lower_half(seen), seen):.4f}")
    for name, images in {"samples": density.sample(COMPARED), "test images": some}.items():
        distance = nearest(flat(images), known, 1)[0].median()
        print(f"median distance from {name} to the nearest training image: {distance:.2f}")


if __name__ == "__main__":
    main()
