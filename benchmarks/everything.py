"""Time every feature, through the module, the estimators and the command line."""

import argparse
import subprocess
import sys
from pathlib import Path


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="the folder of public data that files.py reads")
    parser.add_argument("--peer", required=True, help="a Python with libcirkit==0.3.1")
    arguments = parser.parse_args()
    for script, *options in [
        ("speed.py", "--peer", arguments.peer),
        ("networks.py", "--peer", arguments.peer),
        ("scaling.py",),
        ("kernels.py", arguments.data),
        ("features.py",),
        ("files.py", arguments.data, "reading", "scaling"),
    ]:
        print(f"\n## {script}\n", flush=True)
        subprocess.run([sys.executable, Path(__file__).with_name(script), *options], check=True)


if __name__ == "__main__":
    main()
