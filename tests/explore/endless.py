"""Work for another process, which must be able to import it quickly."""

import os


def spin(path):
    """Say which process this is, and never return."""
    path.with_suffix(".new").write_text(str(os.getpid()))
    path.with_suffix(".new").rename(path)
    while True:
        pass
