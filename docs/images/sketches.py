"""The manual's pictures whose code would teach nothing, and so is not on their pages."""

import numpy as np
import torch
from matplotlib.figure import Figure

import convac
from convac import Architecture, ConvAC, Geometry, plot
from convac.experiments.demo import classify_digits
from convac.experiments.pooling_ranks import task_partition
from convac.report.style import BLUE, GREY, RED


def overview():
    square, mirror = Geometry.square((16, 16)), Geometry.mirror((16, 16))
    partitions = {"neighbours": task_partition("closedness", 16)}
    partitions |= {name: name for name in ("left-right", "centre")}
    figure = Figure(figsize=(13, 3.7), layout="constrained")
    parts = figure.subfigures(1, 3, width_ratios=(5, 4.4, 3.6))
    design, analysis, result = (part.add_subplot() for part in parts)
    plot.geometry(Geometry.blend(square, mirror), ax=design).set_title("")
    plot.ranks([square, mirror], partitions, ax=analysis)
    plot.missing(classify_digits().accuracies, ax=result)
    titles = "Choose what is pooled together", "Know what it can correlate", "Classify with gaps"
    for part, title in zip(parts, titles, strict=True):
        part.suptitle(title, weight="bold")
    return figure


def flow_chart(size, boxes, arrows):
    """Draw boxes, given as {name: (x, y, text)}, and arrows, as (from, to, text)."""
    ax = Figure(figsize=size).add_axes((0, 0, 1, 1))
    ax.set(xlim=(0, size[0]), ylim=(0, size[1]))
    ax.set_axis_off()
    card = {"boxstyle": "round,pad=0.45", "facecolor": "#e4eef6", "edgecolor": BLUE}
    drawn = {
        name: ax.text(x, y, text, ha="center", va="center", bbox=card)
        for name, (x, y, text) in boxes.items()
    }
    for start, end, text in arrows:
        tail, head = boxes[start][:2], boxes[end][:2]
        ends = {"patchA": drawn[start].get_bbox_patch(), "patchB": drawn[end].get_bbox_patch()}
        ax.annotate("", head, tail, arrowprops={"arrowstyle": "->", "color": GREY} | ends)
        x, y = np.mean([tail, head], axis=0)
        ax.text(x, y + 0.07, text, ha="center", va="bottom", size=9, color=RED)
    return ax


def window():
    boxes = {
        "x0": (0.55, 1.55, "pixel 0\n0"),
        "x1": (0.55, 0.45, "pixel 1\n1"),
        "f0": (2.05, 1.55, "features\n(1, 0)"),
        "f1": (2.05, 0.45, "features\n(0, 1)"),
        "u": (3.75, 1.55, "channels\n(2, 1)"),
        "v": (3.75, 0.45, "channels\n(4, 1)"),
        "z": (5.55, 1.0, "(2 · 4, 1 · 1)\n= (8, 1)"),
        "h": (7.55, 1.0, "h = 1 · 8 + 2 · 1\n= 10"),
    }
    arrows = [("x0", "f0", ""), ("x1", "f1", ""), ("f0", "u", "A"), ("f1", "v", "B")]
    ax = flow_chart((8.4, 2.4), boxes, [*arrows, ("u", "z", ""), ("v", "z", ""), ("z", "h", "w")])
    steps = {"f0": "1. Describe", "u": "2. Convolve", "z": "3. Pool", "h": "4. Output"}
    for name, step in steps.items():
        ax.text(boxes[name][0], 2.15, step, ha="center", weight="bold")
    return ax.figure


def commands():
    boxes = {
        "data": (0.7, 1.75, "a table\nor images"),
        "classifier": (3.5, 2.85, "a classifier\nor a regressor"),
        "density": (3.5, 0.65, "a density"),
        "answers": (6.3, 2.85, "predict, evaluate, explain"),
        "both": (6.3, 1.75, "report, export, explore"),
        "questions": (6.3, 0.65, "impute, sample, check,\nprobability, distribution"),
    }
    arrows = [("data", "classifier", "fit --target" + " " * 14), ("data", "density", "    fit")]
    arrows += [("classifier", "answers", ""), ("density", "questions", "")]
    arrows += [("classifier", "both", ""), ("density", "both", "")]
    return flow_chart((7.5, 3.3), boxes, arrows).figure


def levels():
    ax = Figure(figsize=(7.2, 4), layout="constrained").add_subplot()
    plot.tensor_network(Architecture(Geometry.sequence(8), 2, (3, 4, 5), outputs=10), ax=ax)
    ax.set(xlim=(-3.2, 11.5), title="features=2, widths=(3, 4, 5), outputs=10")
    for level, name in enumerate([": patches", "", "", ": the root"]):
        ax.axhline(level, color=GREY, linewidth=0.6, linestyle=":", zorder=0)
        ax.text(-3.2, level + 0.05, f"level {level}{name}", weight="bold")
        layer = f"convolution {level}, to widths[{level}]" if level < 3 else "the output layer"
        ax.text(7.5, level + 0.45, layer, color=BLUE, va="center")
    return ax.figure


def blobs():
    found = convac.make_blobs(400, seed=0)
    figure = Figure(figsize=(7.5, 2.5), layout="constrained")
    for row, task in zip(figure.subplots(2, 8), ("closedness", "symmetry"), strict=True):
        images, labels = found.task(task)
        for at, ax in enumerate(row):
            ax.imshow(images[labels == at // 4][at % 4], cmap="gray")
            ax.set(xticks=[], yticks=[])
            ax.set_title(("low", "high")[at // 4], size=9, color=(RED, BLUE)[at // 4])
        row[0].set_ylabel(task)
    return figure


def representations():
    figure = Figure(figsize=(8, 2), layout="constrained")
    names = "gaussian", "laplace", "linear", "sine-cosine"
    for ax, name in zip(figure.subplots(1, 4), names, strict=True):
        low, high, count = (0, 1, 2) if name in names[2:] else (-3, 3, 3)
        one_patch = Architecture(Geometry.sequence(1), count, count, outputs=count)
        model = ConvAC(one_patch, name, "signed", generator=torch.Generator().manual_seed(0))
        model.set_weights(np.tile(np.eye(count).ravel(), 2))  # so each output is one feature
        x = torch.linspace(low, high, 200)
        ax.plot(x, model.values(x[:, None]).detach())
        ax.set(title=f'"{name}"', xlabel="The patch's value", yticks=[0])
        ax.spines[["top", "right"]].set_visible(False)
    return figure


SKETCHES = {
    sketch.__name__: sketch
    for sketch in (overview, window, commands, levels, blobs, representations)
}
