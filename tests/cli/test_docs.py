"""The manual is true: its code runs, its links lead somewhere, and it names all that is public."""

import itertools
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import matplotlib
import pytest
import torch
import typer
from matplotlib import pyplot

import convac
from convac.cli.app import app
from docs.images import draw, sketches

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
COMMANDS = sorted(typer.main.get_command(app).commands)
BLOCK = re.compile(r"^( *)```(python|bash)\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)
SET_UP = re.compile(r"(git clone|cd|pip install|make|source|python3? -m venv)\b")
"""The README's lines that install the project, and that run these very tests."""


def blocks(text):
    """Yield each block's language and code. Blank lines in front keep the page's line numbers."""
    for match in BLOCK.finditer(text):
        indent, language, code = match.groups()
        lines = [line.removeprefix(indent) for line in code.splitlines()]
        yield language, "\n" * text.count("\n", 0, match.start(3)) + "\n".join(lines)


def is_plain_command(line):
    """Whether a line needs nothing of the shell, and so can save the start of a process."""
    unquoted = re.sub(r"'[^']*'|\"[^\"$]*\"|\s#.*", "", line)
    return line.startswith("convac ") and not re.search(r"[|<>&;$*`]", unquoted)


def run_shell(lines, run):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    for in_process, group in itertools.groupby(lines, is_plain_command):
        if in_process:
            for line in group:
                code, _, err = run(*shlex.split(line, comments=True)[1:])
                assert code == 0, f"{line}\n{err}"
        elif script := "\n".join(group).strip():
            shell = ["bash", "-euo", "pipefail", "-c", script]
            subprocess.run(shell, check=True, env=os.environ | {"PATH": path})


def run_page(page, run):
    names = {"__name__": "__main__"}
    for language, code in blocks(page.read_text(encoding="utf-8")):
        if language == "python":
            exec(compile(code, page, "exec"), names)
        else:
            lines = code.replace("\\\n", " ").splitlines()
            skipped = SET_UP.match if page.name == "README.md" else lambda line: False
            run_shell(itertools.filterfalse(skipped, lines), run)


@pytest.fixture
def empty_folder(tmp_path, monkeypatch):
    """Work in an empty folder, and undo what a page sets for the whole process."""
    monkeypatch.chdir(tmp_path)
    matplotlib.use("agg")
    threads = torch.get_num_threads()
    with torch.random.fork_rng(devices=[]), matplotlib.rc_context():
        torch.manual_seed(0)
        yield tmp_path
    torch.set_num_threads(threads)
    pyplot.close("all")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_code_runs(page, run, empty_folder):
    run_page(page, run)


@pytest.mark.parametrize(
    ("block", "error"),
    [
        ("```python\n1 / 0\n```", ZeroDivisionError),
        ("1. In a list:\n\n   ```python\n   1 / 0\n   ```", ZeroDivisionError),
        ("```bash\nconvac analyze \\\n  --shape none\n```", AssertionError),
        ("```bash\nfalse | cat\ntrue\n```", subprocess.CalledProcessError),
    ],
)
def test_a_broken_block_fails(block, error, run, empty_folder):
    page = empty_folder / "page.md"
    page.write_text(f"# Page\n\n{block}\n")
    with pytest.raises(error):
        run_page(page, run)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_no_code_escapes_the_test(page):
    text = page.read_text(encoding="utf-8")
    assert set(re.findall(r"^ *```(\w+)", text, re.MULTILINE)) <= {"python", "bash", "text", "json"}
    prose = re.sub(r"```.*?```|`[^`]*`", "", text, flags=re.DOTALL)
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        assert not anchor or anchor in anchors(linked), f"{target}#{anchor}"


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]


def test_each_picture_is_shown_and_has_code_that_draws_it():
    text = "".join(page.read_text(encoding="utf-8") for page in PAGES)
    files = {path.stem for path in (ROOT / "docs" / "images").glob("*.png")}
    assert set(re.findall(r"images/([\w-]+)\.png", text)) == files
    drawn = {name for _, name in draw.BLOCK.findall(text) if name} | set(sketches.SKETCHES)
    assert {name for name in files if not name.startswith(("explore-", "sheet-"))} == drawn


def test_the_api_page_names_everything_public():
    text = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    assert [name for name in convac.__all__ if not re.search(rf"`{name}\b", text)] == []
    text = (ROOT / "docs" / "figures.md").read_text(encoding="utf-8")
    assert [name for name in convac.plot.__all__ if f"`{name}(" not in text] == []


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_an_example_of_real_options(command, run):
    code, out, _ = run(command, "--help")
    described, _, options = out.partition("Options:")
    examples = re.findall(rf"^ +convac {command} .*", described, re.MULTILINE)
    assert code == 0
    assert examples
    for option in re.findall(r" (--?[a-z-]+)", " ".join(examples)):
        assert re.search(rf" {option}\b", options), option
