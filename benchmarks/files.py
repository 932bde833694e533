"""Real files through the readers and the commands: right answers, time and memory.

    python benchmarks/files.py DATA [PART ...]

DATA holds untidy/, tables/, density/, mnist/, breastmnist/ and blobs/.
"""

import argparse
import contextlib
import gzip
import io
import os
import struct
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TABLES = {  # the labels, and the rows and columns that the publishers state
    "adult-train.csv.gz": ("last", (32561, 15)),
    "adult-test.csv.gz": ("last", (16281, 15)),
    "horse-colic.csv": ("24", (300, 28)),
    "mushroom.arff": ("class", (8124, 23)),
    "penguins.csv": ("species", (344, 8)),
    "penguins_raw.csv": ("Species", (344, 17)),
    "semeion.data.gz": ("257-266", (1593, 266)),
    "soybean.arff": ("class", (683, 36)),
    "splice.arff": ("Class", (3190, 62)),
    "titanic.csv": ("survived", (891, 11)),
    "vote.arff": ("Class", (435, 17)),
}
QUICK = ("--steps", 20, "--set", "members=1")  # these parts check reading, not learning
LIBRARIES = "import numba, pandas, pyarrow, safetensors.torch, sklearn.base, torch, typer"


def command(*arguments):
    """Run a command in this process, and return what it prints."""
    from convac.cli.app import app

    with contextlib.redirect_stdout(io.StringIO()) as out:
        app([*map(str, arguments)], standalone_mode=False)
    return out.getvalue()


def process(*arguments, status=0):
    """Run Python in a new process, and return its wall seconds, CPU seconds and peak MB."""
    start = time.perf_counter()
    child = subprocess.Popen(
        [sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    _, code, usage = os.wait4(child.pid, 0)
    assert os.waitstatus_to_exitcode(code) == status, arguments
    return time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def convac(*arguments, status=0):
    return process("-m", "convac", *arguments, status=status)


def adult(data, scratch, rows):
    """Write adult's rows over and over."""
    lines = gzip.decompress((data / "tables/adult-train.csv.gz").read_bytes()).strip().split(b"\n")
    with (path := scratch / f"adult-{rows}.csv").open("wb") as file:
        file.writelines(lines[row % len(lines)] + b"\n" for row in range(rows))
    return path


def startup(data, scratch):
    penguins, model = data / "tables/penguins.csv", scratch / "penguins"
    convac("fit", penguins, "--target", "species", "-o", model, "--steps", 20)
    pairs = [(process("-c", LIBRARIES)[0], convac("predict", model, penguins)[0]) for _ in range(3)]
    imports, predict = map(min, zip(*pairs, strict=True))
    print(
        f"Imports {imports:.2f} s; predict on 344 rows {predict:.2f} s: {predict - imports:+.2f} s"
    )


def limits(data, scratch):
    files = {
        "a million columns": b",".join(b"%d" % n for n in range(10**6)),
        "a line of 100 MB": b"a," * (5 * 10**7),
        "an IDX header that claims 250 PB": struct.pack(">HBB3I", 0, 8, 3, 2**32 - 1, 8000, 8000),
    }
    print("| Refused | Seconds | Peak MB |\n| --- | --- | --- |")
    for name in list(files):
        (scratch / name).write_bytes(files.pop(name))
    for path in sorted(scratch.glob("a[ n]*")):
        seconds, _, peak = convac("fit", path, "-o", scratch / "model", status=1)
        print(f"| {path.name} | {seconds:.2f} | {peak:.0f} |")


def scaling(data, scratch):
    files = [adult(data, scratch, rows) for rows in (100, 100_000, 1_000_000)]
    model, density, out = scratch / "classifier", scratch / "density", scratch / "out.csv"
    convac("fit", files[1], "-o", density, "--steps", 20)
    runs = {
        "fit, 20 steps": lambda path: ("fit", path, "--target=last", "-o", model, "--steps", 20),
        "predict": lambda path: ("predict", model, path, "-o", out),
        "impute": lambda path: ("impute", density, path, "-o", out),
        "sample": lambda path: ("sample", density, "-n", path.stem.split("-")[1], "-o", out),
    }
    print("| adult (CPU time) | 100 rows | 100,000 | 1,000,000 |\n| --- | --- | --- | --- |")
    for name, arguments in runs.items():
        cells = ("{1:.1f} s, {2:.0f} MB".format(*convac(*arguments(path))) for path in files)
        print(f"| {name} |", " | ".join(cells), "|", flush=True)


def untidy(data, scratch):
    def trained_on(path):
        command("fit", path, "--target", "species", "-o", scratch / path.stem, *QUICK)
        return scratch / path.stem

    original, *_ = data.glob("untidy/original.csv")
    expected = command("predict", model := trained_on(original), original)
    forms = sorted(set(data.glob("untidy/*")) - {original})
    as_input = [path.name for path in forms if command("predict", model, path) != expected]
    as_training = [p.name for p in forms if command("predict", trained_on(p), original) != expected]
    print(f"Of {len(forms)} untidy files, these give other probabilities than the original:")
    print(f"as input {as_input or 'none'}; as training data {as_training or 'none'}")
    assert not as_input + as_training


def tables(data, scratch):
    from convac import read_table

    for name, (target, shape) in TABLES.items():
        path = data / "tables" / name
        assert read_table(path).shape == shape, name
        command("fit", path, "--target", target, "-o", scratch / name, *QUICK)
        assert command("predict", scratch / name, path).count("\n") == 1 + shape[0], name
    command("evaluate", scratch / "adult-train.csv.gz", data / "tables/adult-test.csv.gz")
    command(
        "fit", data / "breastmnist/breastmnist.npz", "--target=labels", "-o", scratch / "b", *QUICK
    )
    assert '"rows": 156' in command(
        "evaluate", scratch / "b", data / "breastmnist/breastmnist.npz", "--json"
    )
    print(f"All {len(TABLES)} tables, and BreastMNIST, train and predict as they are.")


def reading(data, scratch):
    import numpy as np
    import pandas as pd
    import pyarrow as pa

    from convac import read_table
    from convac.data.files.arrays import open_array

    def seconds(call, path):
        start = time.process_time()
        call(path)
        return time.process_time() - start

    def our_array(path):
        return open_array(path).read()

    pa.set_cpu_count(1)
    long = adult(data, scratch, 300_000)
    read_table(long).to_csv(scratch / "clean.csv", index=False)
    measured = np.random.default_rng(0).normal(size=(300_000, 15)).round(4)
    pd.DataFrame(measured).add_prefix("x").mask(measured > 1.3).to_csv(
        scratch / "real.csv", index=False
    )
    numbers = np.random.default_rng(0).normal(size=(1000, 2000)).round(4)
    pd.DataFrame(numbers).add_prefix("x").to_csv(scratch / "wide.csv", index=False)
    read_table(long).to_parquet(scratch / "long.parquet")
    read_table(long)[:3000].to_excel(scratch / "short.xlsx", index=False)
    cases = {
        "CSV, 300,000 x 15: adult (pandas)": (scratch / "clean.csv", read_table, pd.read_csv),
        "The same size in decimals, with gaps": (scratch / "real.csv", read_table, pd.read_csv),
        "adult with its spaces and `?` marks": (long, read_table, pd.read_csv),
        "CSV, 1,000 x 2,000 (pandas)": (scratch / "wide.csv", read_table, pd.read_csv),
        "Parquet, 300,000 x 15 (pandas)": (scratch / "long.parquet", read_table, pd.read_parquet),
        "xlsx, 3,000 x 15 (pandas)": (scratch / "short.xlsx", read_table, pd.read_excel),
        "MNIST, gzipped IDX (gzip alone)": (
            data / "mnist/train-images-idx3-ubyte.gz",
            our_array,
            lambda path: gzip.decompress(path.read_bytes()),
        ),
        "Blobs, NPZ (NumPy)": (data / "blobs/test.npz", our_array, lambda p: np.load(p)["images"]),
    }
    print("| File (peer) | convac, s | Peer, s |\n| --- | --- | --- |")
    for name, (path, *calls) in cases.items():
        runs = [[seconds(call, path) for call in calls] for _ in range(7)]
        ours, theirs = map(min, zip(*runs, strict=True))
        print(f"| {name} | {ours:.3f} | {theirs:.3f} |")


# Parts that measure child processes come first: a child's peak starts at its parent's size.
PARTS = {part.__name__: part for part in (startup, scaling, limits, untidy, tables, reading)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="*", default=list(PARTS), help=", ".join(PARTS))
    options = parser.parse_args()
    for part in options.parts:
        with tempfile.TemporaryDirectory() as folder:
            PARTS[part](options.data, Path(folder))
        print(flush=True)
