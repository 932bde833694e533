"""`convac fit` and `convac evaluate` with their defaults, on a folder of gzipped IDX files."""

import argparse
import tempfile
from pathlib import Path

from files import command, convac


def split(folder, name):
    labels = folder / f"{name}-labels-idx1-ubyte.gz"
    return folder / f"{name}-images-idx3-ubyte.gz", "--labels", labels


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    with tempfile.TemporaryDirectory() as scratch:
        model = Path(scratch) / "model.safetensors"
        seconds, _, megabytes = convac("fit", *split(folder, "train"), "-o", model)
        print(f"fit: {seconds:.0f} s, {megabytes:.0f} MB")
        print(command("evaluate", model, *split(folder, "t10k"), "--missing", "0,0.5"))


if __name__ == "__main__":
    main()
