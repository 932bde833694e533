"""Pictures in the rarer depths and orientations of TIFF and PNG, written byte by byte."""

import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from convac.data.files.array_output import write_arrays
from convac.data.files.opening import ReadingOptions
from convac.data.files.pictures import Pictures


def read(path, **options):
    return Pictures.open(path, ReadingOptions(**options), "train").read()[0]


def tiff(path, pixels, bits, sample_format=1, photometric=1):
    tags = {256: 2, 257: 1, 258: bits, 259: 1, 262: photometric, 273: 8, 278: 1}
    tags |= {279: len(pixels), 339: sample_format}
    entries = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items())
    directory = struct.pack("<H", len(tags)) + entries + bytes(4)
    path.write_bytes(b"II*\0" + struct.pack("<I", 16) + pixels.ljust(8, b"\0") + directory)
    return path


def png(path, pixels, bits, colour, clear):
    def part(name, data):
        return (
            struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))
        )

    header = part(b"IHDR", struct.pack(">IIBBBBB", 2, 1, bits, colour, 0, 0, 0))
    body = part(b"tRNS", clear) + part(b"IDAT", zlib.compress(b"\0" + pixels)) + part(b"IEND", b"")
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + header + body)
    return path


def test_an_uncompressed_turned_tiff_is_upright(tmp_path):
    upright = np.arange(24, dtype=np.uint8).reshape(4, 6)
    Image.fromarray(np.rot90(upright)).save(tmp_path / "a.tif", tiffinfo={274: 6})
    np.testing.assert_array_equal(read(tmp_path / "a.tif"), upright)


@pytest.mark.parametrize(
    ("stored", "expected"),
    [
        ((struct.pack("<2b", -5, 7), 8, 2), [-5, 7]),
        ((struct.pack("<2h", -500, 7), 16, 2), [-500, 7]),
        ((struct.pack("<2I", 4 * 10**9, 7), 32), [4e9, 7]),
        ((b"\xff\xf0\x00", 12), [255, 0]),
        ((struct.pack("<2H", 0, 65535), 16, 1, 0), [255, 0]),
    ],
)
def test_tiff_depths(tmp_path, stored, expected):
    assert read(tiff(tmp_path / "a.tif", *stored)).tolist() == [expected]


@pytest.mark.filterwarnings("ignore:transparent")
@pytest.mark.parametrize(("bits", "pixels"), [(2, b"\x70"), (4, b"\x1f"), (16, b"\0\1\xff\xff")])
def test_png_transparency_at_any_depth(tmp_path, bits, pixels):
    np.testing.assert_equal(
        read(png(tmp_path / "a.png", pixels, bits, 0, b"\0\1")), [[np.nan, 255]]
    )


def test_a_transparent_colour_of_16_bits_is_refused(tmp_path):
    with pytest.raises(ValueError, match="alpha channel"):
        read(png(tmp_path / "a.png", bytes(range(12)), 16, 2, bytes(range(6))))


def test_an_empty_folder_is_filled_where_renaming_onto_it_fails(tmp_path, monkeypatch):
    def replace_as_on_windows(path, target):
        if target.is_dir():
            raise PermissionError
        return path.rename(target)

    (folder := tmp_path / "out").mkdir()
    monkeypatch.setattr(type(folder), "replace", replace_as_on_windows)
    write_arrays(folder, [np.zeros((1, 2, 2))], 1)
    assert [path.name for path in folder.iterdir()] == ["0.png"]
