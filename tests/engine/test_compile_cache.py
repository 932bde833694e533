"""The cache of compiled kernels, on a disk that is full or has lost data."""

import errno
import os
import runpy

import numba
import pytest
from numba.core.caching import IndexDataCacheFile

from convac.engine.cpu.compile_cache import cached_callback


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Installs a release whose kernel returns its number, and compiles it as a new process does."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    path = tmp_path / "kernels.py"

    def install(release):
        path.write_text(source := f"def kernel():\n    return {release}\n")
        os.utime(path, (release, release))
        kernel = runpy.run_path(str(path), run_name="os")["kernel"]  # Numba imports its module
        return cached_callback(kernel, numba.int64(), source.encode())

    return install


def no_room(*_):
    raise OSError(errno.ENOSPC, "No space left on device")


@pytest.mark.parametrize("writes", [["_save_data"], ["_save_data", "_save_index"]])
def test_an_upgrade_with_no_room_never_runs_the_old_kernel(install, writes, monkeypatch):
    assert install(1).ctypes() == 1
    with monkeypatch.context() as full:
        for write in writes:
            full.setattr(IndexDataCacheFile, write, no_room)
        assert install(2).ctypes() == 2
    assert install(2).ctypes() == 2
    assert install(2).cache_hits == 1


@pytest.mark.parametrize("ending", ["nbc", "nbi"])
@pytest.mark.parametrize("kept", [0, 40])
def test_a_damaged_file_is_written_again(install, tmp_path, ending, kept):
    install(1)
    (file,) = tmp_path.rglob(f"*.{ending}")
    file.write_bytes(file.read_bytes()[:kept])
    assert install(1).ctypes() == 1
    assert install(1).cache_hits == 1
