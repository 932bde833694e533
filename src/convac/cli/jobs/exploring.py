"""A saved model and a file, as a view of the page."""

import dataclasses
from pathlib import Path

from convac.cli.jobs.inputs import read_for
from convac.cli.jobs.loading import load_density, load_fitted
from convac.data.encodings.image import ImageEncoding
from convac.data.files.model_inputs import Request
from convac.engine.postponing import postpone_kernels
from convac.estimators.answers.describing import Describing
from convac.explore.images import Images
from convac.explore.questions import View
from convac.explore.subject import Subject
from convac.explore.tables import Tables

MAX_SAMPLES, MAX_VALUES = 100_000, 2**26
"""No more of a file is read, so that the page opens in seconds and fits in memory."""
_DRAWN_IMAGES = 48


def view_of(path: Path, request: Request | None, density: Path | None) -> View:
    """Load a model, with the start of its data if there is any, and with a density beside it."""
    model = load_fitted(path)
    if density and isinstance(model, Describing):
        raise ValueError(f"'{path}' is a density model itself. Leave out --density.")
    companion = load_density(density, None, "explore --density") if density else None
    postpone_kernels(False)  # or else they would load in the middle of a stroke
    subject = Subject(path.name, model, companion=companion)
    is_of_images = isinstance(model.schema_, ImageEncoding)
    if request:
        most = min(MAX_SAMPLES, 1 + MAX_VALUES // model.n_features_in_)
        X, y = read_for(model, request, needs_labels=False, most=most + 1)
        title = f"{path.name} on {request.path.name}"
        subject = Subject(title, model, X[:most], y, companion, is_shortened=len(X) > most)
    elif is_of_images and subject.density:
        drawn = subject.density.sample(_DRAWN_IMAGES, random_state=0)
        subject = dataclasses.replace(subject, title=f"{path.name} on drawn images", X=drawn)
    return Images(subject) if is_of_images else Tables(subject)
