"""Chromium, and the page of `convac explore` in it: for tests, benchmarks and screenshots."""

import contextlib
import os
import shutil
import subprocess
import sys

from playwright.sync_api import sync_playwright

QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
PATIENCE_MS = 180_000
"""The first answer of a model may have to compile the kernels."""
SETTLED = """async patience => {
    const end = performance.now() + patience;
    while (!document.querySelector("main:has(.panel):not(:has([aria-busy=true]))")) {
        if (performance.now() > end) throw Error("the page is still busy");
        await new Promise(requestAnimationFrame);
    }
}"""


@contextlib.contextmanager
def chromium():
    program = next(filter(None, map(shutil.which, ["chromium", "chromium-browser"])), None)
    assert program, "this needs Chromium on PATH; on Debian: apt install chromium"
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0  # for whom the sandbox cannot start
    with sync_playwright() as driver:
        yield driver.chromium.launch(
            executable_path=program, args=QUIET, chromium_sandbox=not is_root
        )


@contextlib.contextmanager
def exploring(*arguments):
    """Run `convac explore` in a process of its own, and give its address."""
    command = [sys.executable, "-m", "convac", "explore", "--no-browser", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            process.terminate()


def settle(page):
    """Wait until every answer on the page is whole."""
    page.evaluate(SETTLED, PATIENCE_MS)


def centres(page, shape, cells):
    """Return where some (row, column) cells of the painted grid are in the window."""
    box = page.get_by_role("application").bounding_box()
    height, width = box["height"] / shape[0], box["width"] / shape[1]
    return [(box["x"] + (x + 0.5) * width, box["y"] + (y + 0.5) * height) for y, x in cells]


def stroke(page, shape, cells):
    """Drag the mouse through some cells."""
    first, *others = centres(page, shape, cells)
    page.mouse.move(*first)
    page.mouse.down()
    for place in others:
        page.mouse.move(*place)
    page.mouse.up()
    page.mouse.move(0, 0)
