"""Long work shows one bar in a terminal, and nothing in a pipe."""

import io
import re

import pytest

from convac import progress


@pytest.fixture
def shown(monkeypatch):
    """`shown(work, terminal)` gives what the work writes to standard error."""
    monkeypatch.setenv("TERM", "xterm")
    for name in ("FORCE_COLOR", "TTY_COMPATIBLE", "TTY_INTERACTIVE"):
        monkeypatch.delenv(name, raising=False)

    def written(work, terminal, delay=0):
        stream = type("Stream", (io.StringIO,), {"isatty": lambda _: terminal})()
        with monkeypatch.context() as patch:
            patch.setattr("sys.stderr", stream)
            patch.setattr(progress, "_DELAY", delay)
            work()
        return stream.getvalue()

    return written


def nested():
    with progress.progress("Outer", 3) as outer:
        for done in (1, 2):
            with progress.progress("Inner", 2) as inner:
                inner(1)
            outer(done)


def test_a_terminal_gets_the_outer_bar_with_the_time_left(shown):
    text = shown(nested, terminal=True)
    assert re.search(r"Outer.*\d:\d\d:\d\d", text)
    assert "Inner" not in text


def test_a_pipe_and_quick_work_get_nothing(shown):
    assert shown(nested, terminal=False) == shown(nested, terminal=True, delay=3600) == ""


def test_an_error_frees_the_screen(shown):
    def failing():
        with pytest.raises(ValueError, match="fault"), progress.progress("Failing", 1):
            raise ValueError("fault")
        nested()

    assert "Outer" in shown(failing, terminal=True)
