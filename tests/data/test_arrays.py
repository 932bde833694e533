"""IDX, NPY and NPZ files."""

import gzip
import io
import struct

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from convac.data.files import arrays
from convac.data.files.arrays import Archive, open_array

IMAGES = np.arange(7 * 6 * 8).reshape(7, 6, 8) % 120


def idx(array, code=0x08, dtype=">u1"):
    header = struct.pack(f">HBB{array.ndim}I", 0, code, array.ndim, *array.shape)
    return header + array.astype(dtype).tobytes()


def npy(array):
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


def npz(**members):
    np.savez_compressed(buffer := io.BytesIO(), **members)
    return buffer.getvalue()


def stored(path, content):
    path.write_bytes(content)
    return open_array(path)


FILES = {
    "bytes": idx(IMAGES),
    "gzipped": gzip.compress(idx(IMAGES)),
    "shorts": idx(IMAGES, 0x0B, ">i2"),
    "doubles": idx(IMAGES, 0x0E, ">f8"),
    "npy": npy(IMAGES),
    "big-endian": npy(IMAGES.astype(">f4")),
    "by columns": npy(np.asfortranarray(IMAGES)),
    "npz": npz(anything=IMAGES, y=np.arange(7)),
}


@pytest.mark.parametrize("name", FILES)
def test_whole_and_in_chunks(tmp_path, monkeypatch, name):
    monkeypatch.setattr(arrays, "CHUNK_VALUES", 100)
    array = stored(tmp_path / "data", FILES[name])
    chunks = list(array.chunks())
    assert [len(chunk) for chunk in chunks] == [2, 2, 2, 1]
    np.testing.assert_array_equal(np.concatenate(chunks), IMAGES)
    np.testing.assert_array_equal(array.read(), IMAGES)
    assert array.read().dtype.isnative
    assert array.read().flags.writeable


@pytest.mark.parametrize("name", FILES)
def test_a_truncated_file_is_refused(tmp_path, name):
    for length in (3, 9, len(FILES[name]) // 2, len(FILES[name]) - 1):
        with pytest.raises(ValueError, match="truncated"):
            stored(tmp_path / "data", FILES[name][:length]).read()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (idx(IMAGES) + b"\0", "goes on past"),
        (struct.pack(">HBB3I", 0, 8, 3, 2**32 - 1, 8000, 8000), "ends before"),
        (struct.pack(">HBB3I", 0, 8, 3, 1, 2**31, 2**31), "past the limit"),
        (npy(np.array([{}, {}])), "holds object"),
        (npy(np.zeros((0, 4))), "no samples"),
        (npz(a=IMAGES, b=IMAGES), "Cannot tell the samples among 'a', 'b'"),
    ],
)
def test_a_wrong_file_is_refused(tmp_path, content, message):
    with pytest.raises(ValueError, match=message):
        stored(tmp_path / "data", content).read()


@pytest.mark.parametrize("names", [("{}_images", "{}_labels"), ("x_{}", "y_{}")])
def test_splits(tmp_path, names):
    sizes = {"train": 4, "val": 2, "test": 3}
    members = {names[0].format(split): IMAGES[:size] for split, size in sizes.items()}
    members |= {names[1].format(split): np.arange(size) for split, size in sizes.items()}
    (path := tmp_path / "data.npz").write_bytes(npz(**members))
    for wanted, usual, size in [(None, "train", 4), (None, "test", 3), ("validation", "test", 2)]:
        archive = Archive.open(path, wanted, usual)
        assert archive.samples().shape == (size, 6, 8)
        assert archive.labels(None).shape == (size,)
        assert archive.labels(names[1].format("train")).shape == (size,)
    with pytest.raises(ValueError, match="no split 'dev'"):
        Archive.open(path, "dev", "test")


@settings(max_examples=400)
@given(
    name=st.sampled_from(["bytes", "gzipped", "npy", "npz"]),
    changes=st.dictionaries(st.integers(-130, 130), st.integers(0, 255), min_size=1, max_size=3),
)
def test_a_corrupted_file_gives_an_array_or_a_message(tmp_path_factory, name, changes):
    content = bytearray(FILES[name])
    for place, byte in changes.items():
        content[place] = byte
    try:
        array = stored(tmp_path_factory.getbasetemp() / "fuzzed", content)
        values = array.read()
    except ValueError as error:
        assert "fuzzed" in str(error)
    else:
        assert values.shape == array.shape
