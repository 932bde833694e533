"""The `convac` command, run in this process."""

import contextlib
import io
import logging
import signal
import warnings
from typing import NamedTuple

import pytest

from convac.cli.app import main


class Result(NamedTuple):
    code: int
    out: str
    err: str


def _run(*arguments):
    out, err, logger = io.StringIO(), io.StringIO(), logging.getLogger("convac")
    with (
        pytest.MonkeyPatch.context() as patch,
        warnings.catch_warnings(action="default"),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
        pytest.raises(SystemExit) as ended,
    ):
        patch.setattr("sys.argv", ["convac", *map(str, arguments)])
        patch.setattr(logger, "handlers", [])
        patch.setattr(signal, "signal", lambda *_: None)
        main()
    return Result(ended.value.code or 0, out.getvalue(), err.getvalue())


@pytest.fixture(scope="session")
def run():
    """`run("predict", model, data)` gives the exit code, the output and the messages."""
    return _run
