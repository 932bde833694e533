"""`convac demo` and `convac report`."""

import json
import re
import shlex
from pathlib import Path

import numpy as np
import pytest


@pytest.fixture(scope="module")
def demo(run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo") / "new"
    return folder, run("demo", "--out", folder)


def test_the_demo_shows_both_results_and_ends_with_how_to_open_the_page(demo):
    folder, (code, out, err) = demo
    assert code == 0, err
    assert "\x1b" not in out + err
    digits = {row[0]: row[1:] for row in re.findall(r"(\d+)% +([\d.]+)% +([\d.]+)%\n", out)}
    assert float(digits["0"][0]) > 95
    assert float(digits["50"][0]) > max(88, float(digits["50"][1]))
    square, mirror = np.array(re.findall(r"(?:square|mirror) +([\d.]+)% +([\d.]+)%", out), float)
    assert square[0] > mirror[0] + 5
    assert mirror[1] > square[1] + 5
    assert Path(re.search("Its report: +(.*)", out)[1]) == folder.resolve() / "report.html"
    files = [str(folder / name) for name in ("digits.safetensors", "digits-test.npz")]
    assert shlex.split(out.splitlines()[-1]) == ["convac", "explore", *files]
    assert f"classifies {digits['0'][0]}% of" in (folder / "report.html").read_text("utf-8")


def test_a_report_on_files_agrees_with_evaluate(demo, run, tmp_path):
    files = demo[0] / "digits.safetensors", demo[0] / "digits-test.npz"
    code, out, err = run("report", *files, "-o", tmp_path / "r.html")
    assert (code, out, err) == (0, f"{tmp_path / 'r.html'}\n", "")
    accuracy = json.loads(run("evaluate", *files, "--missing", "0,0.5", "--json").out)["accuracy"]
    page = (tmp_path / "r.html").read_text("utf-8")
    assert f"classifies {accuracy['0.0']:.1%} of" in page
    assert f"at random it gets {accuracy['0.5']:.1%}" in page


def test_options_describe_the_architecture_and_its_partitions(run, tmp_path):
    options = "--shape", "8", "--width", "3", "--partition", "0-3"
    assert run("report", *options, "-o", tmp_path / "r.html").code == 0
    assert "the “0-3” split: the rank is 3 of a possible 16." in (tmp_path / "r.html").read_text(
        "utf-8"
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("{model} -o {model}", "like report.html"),
        ("{model} --width 4 -o r.html", "give a model or options"),
        ("{model} --target y -o r.html", "describe DATA"),
        ("{model} x.npy -o r.html", "has no labels"),
        ("absent.safetensors -o r.html", "absent.safetensors"),
        ("--geometry square --geometry mirror -o r.html", "one --geometry"),
        ("-o absent/r.html", "no folder"),
    ],
)
def test_mistakes_get_a_message_and_write_nothing(
    arguments, message, demo, run, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", np.load(demo[0] / "digits-test.npz")["images"])
    model = demo[0] / "digits.safetensors"
    code, out, err = run("report", *(word.format(model=model) for word in arguments.split()))
    assert (code, out) == (1, "")
    assert message in err
    assert [path.name for path in tmp_path.iterdir()] == ["x.npy"]
