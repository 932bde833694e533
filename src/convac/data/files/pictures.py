"""Images from picture files: one file, a folder of them, or a folder per class."""

import logging
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, final

import numpy as np
from PIL import Image, ImageOps
from PIL.TiffImagePlugin import BITSPERSAMPLE, PHOTOMETRIC_INTERPRETATION, SAMPLEFORMAT

from convac.data.files.arrays import CHUNK_VALUES, SPLITS, Array, choose_split
from convac.data.files.opening import MAX_SAMPLE_VALUES, PICTURE_ENDINGS, ReadingOptions
from convac.data.names import listed

_BACKGROUNDS = {"white": 255, "black": 0}
_SIGNED = (2,)

_logger = logging.getLogger(__name__)


@final
@dataclass(frozen=True)
class Pictures:
    """Picture files in natural order. Whatever their depth, values run from 0 to 255."""

    root: Path
    files: list[Path]
    reading: ReadingOptions
    unscaled: set[str] = field(default_factory=set)
    """The names of those read so far that hold floats, signed or 32-bit numbers, which stay."""

    @classmethod
    def open(cls, path: Path, reading: ReadingOptions, usual: str) -> "Pictures":
        """List the pictures at `path`, or in its `usual` split if it has train and test folders."""
        if not path.is_dir():
            return cls(path.parent, [path], reading)
        folders = [entry for entry in _visible(path) if entry.is_dir()]
        splits = {SPLITS.get(folder.name.lower(), ""): folder for folder in folders}
        present = [name for name in splits if name]
        is_class = "" in splits and len(present) < 2  # "train" beside "car" and "ship"
        split = choose_split([] if is_class else present, reading.split, usual, path)
        root = splits[split] if split else path
        if split:
            _logger.info(f"Reading '{root}'; --split chooses another.")
        found = list(_files(root, frozenset()))
        files = [file for file in found if file.suffix.lower() in PICTURE_ENDINGS]
        others = [file.name for file in found if file.suffix.lower() not in PICTURE_ENDINGS]
        if not files:
            advice = f" Did you mean one of its files: {listed(others, most=4)}?" if others else ""
            raise ValueError(f"The folder '{root}' holds no pictures.{advice}")
        if others:
            _logger.info(
                f"Skipped in '{root}', as they are not pictures: {listed(others, most=3)}."
            )
        return cls(root, files, reading)

    @property
    def names(self) -> list[str]:
        """Each picture's path inside the folder."""
        return [file.relative_to(self.root).as_posix() for file in self.files]

    @property
    def folders(self) -> list[str | None]:
        """Each picture's class: the folder that it lies in, if any."""
        return [name.partition("/")[0] if "/" in name else None for name in self.names]

    def read(self) -> Array:
        """Return all images: (n, h, w) if all are grey, else (n, h, w, 3)."""
        images = [self._image(self.files[0])]
        size = images[0].shape[:2]
        images += [self._sized(file, size, f"'{self.files[0]}' has") for file in self.files[1:]]
        return self._stacked(images, colour=any(image.ndim == 3 for image in images))

    def chunks(self, size: tuple[int, ...], channels: int) -> Iterator[Array]:
        """Yield the images in order, for a model that takes this `size` and these `channels`."""
        step = max(1, CHUNK_VALUES // (size[0] * size[1] * channels))
        for start in range(0, len(self.files), step):
            files = self.files[start : start + step]
            images = [self._sized(file, size, "the model takes") for file in files]
            for file, image in zip(files, images, strict=True):
                if channels == 1 and image.ndim == 3:
                    raise ValueError(f"'{file}' is in colour, and the model takes grey pictures.")
            yield self._stacked(images, colour=channels > 1)

    def _stacked(self, images: list[Array], colour: bool) -> Array:
        if colour:
            images = [image if image.ndim == 3 else np.dstack([image] * 3) for image in images]
        stack = np.stack(images)
        if not self.reading.transparent and stack.dtype != np.uint8 and np.isnan(stack).any():
            warnings.warn(
                "transparent pixels count as missing; --transparent white or black paints them",
                stacklevel=2,
            )
        return stack

    def _sized(self, file: Path, size: tuple[int, ...], whose: str) -> Array:
        image = self._image(file)
        if image.shape[:2] != size:
            raise ValueError(
                f"'{file}' has {image.shape[0]} x {image.shape[1]} pixels (height x width), and "
                f"{whose} {size[0]} x {size[1]}. --resize {size[0]}x{size[1]} scales them all."
            )
        return image

    def _image(self, file: Path) -> Array:
        """Return (h, w) for a picture without colour, however it is stored, or else (h, w, 3)."""
        try:
            # Given a path, Pillow maps an uncompressed TIFF into memory and scrambles a turned one.
            with file.open("rb") as stream, Image.open(stream) as picture:
                if picture.width * picture.height > MAX_SAMPLE_VALUES:
                    raise ValueError(f"it is past the limit of {MAX_SAMPLE_VALUES:,} pixels")
                if getattr(picture, "is_animated", False) and picture.format != "MPO":
                    raise ValueError("it has several frames; save each as a file")
                _scale_transparency(picture)
                ImageOps.exif_transpose(picture, in_place=True)
                image = self._pixels(picture, file)
        except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
            raise ValueError(f"Cannot read the picture '{file}': {error}.") from None
        grey = image.ndim == 3 and not (np.ptp(image, axis=2) > 0).any()
        return image[..., 0] if grey else image

    def _pixels(self, picture: Image.Image, file: Path) -> Array:
        tags = getattr(picture, "tag_v2", {})
        if picture.mode.startswith(("I", "F")) or tags.get(SAMPLEFORMAT) == _SIGNED:
            picture = Image.fromarray(self._deep_grey(picture, tags, file).astype(np.float32))
        elif picture.has_transparency_data:
            picture = picture.convert("RGBA")
        elif picture.mode not in ("L", "RGB"):
            picture = picture.convert("RGB")
        if self.reading.resize:
            height, width = self.reading.resize
            picture = picture.resize((width, height), Image.Resampling.BILINEAR)
        image = np.asarray(picture)
        if picture.mode != "RGBA":
            return image
        colours, alpha = image[..., :3], image[..., 3:]
        if self.reading.transparent not in _BACKGROUNDS:
            return colours if alpha.all() else np.where(alpha, colours, np.float32("nan"))
        cover = alpha / 255
        painted = cover * colours + (1 - cover) * _BACKGROUNDS[self.reading.transparent]
        return np.asarray(painted.round(), np.uint8)

    def _deep_grey(self, picture: Image.Image, tags: Any, file: Path) -> Array:
        """Scale 12 or 16 bits to 0 to 255. Pillow leaves a TIFF's sign and sense of white to us."""
        stored, bits = np.asarray(picture), tags.get(BITSPERSAMPLE, (16,))[0]
        if picture.mode == "F" or tags.get(SAMPLEFORMAT) == _SIGNED or bits == 32:
            self.unscaled.add(file.relative_to(self.root).as_posix())
            kind = "f" if picture.mode == "F" else "i" if tags.get(SAMPLEFORMAT) == _SIGNED else "u"
            return stored.view(f"{kind}{stored.itemsize}")
        values = stored / ((2**bits - 1) / 255)
        values = 255 - values if tags.get(PHOTOMETRIC_INTERPRETATION) == 0 else values
        clear = _BACKGROUNDS.get(self.reading.transparent or "", np.nan)
        return np.where(stored == picture.info.get("transparency", np.nan), clear, values)


def _scale_transparency(picture: Any) -> None:
    """Pillow brings a PNG's pixels to 8 bits, but not the colour that stands for transparent."""
    if picture.format == "PNG" and "transparency" in picture.info:
        if (stored := picture.tile[0].args) == "RGB;16B":
            raise ValueError(
                "it has a transparent colour of 16 bits; save it with an alpha channel"
            )
        if stored in ("L;2", "L;4"):
            picture.info["transparency"] *= 255 // (2 ** int(stored[2]) - 1)


def _visible(folder: Path) -> list[Path]:
    def natural(path: Path) -> list[str | int]:
        pieces = re.split("([0-9]+)", path.name)
        return [*(int(piece) if at % 2 else piece for at, piece in enumerate(pieces)), -1]

    hidden = (".", "__MACOSX", "Thumbs.db", "desktop.ini")
    entries = sorted(entry for entry in folder.iterdir() if not entry.name.startswith(hidden))
    return sorted(entries, key=natural)


def _files(folder: Path, above: frozenset[Path]) -> Iterator[Path]:
    """Yield every file below `folder`, following links except those that lead back up."""
    if (real := folder.resolve()) in above:
        return
    for entry in _visible(folder):
        yield from _files(entry, above | {real}) if entry.is_dir() else [entry]
