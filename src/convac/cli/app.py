"""The `convac` command: gathers the commands, and turns a user's mistake into a short message."""

import atexit
import gc
import importlib
import io
import logging
import pkgutil
import signal
import sys
import warnings
from typing import Annotated

import typer

from convac.cli import commands
from convac.engine.postponing import postpone_kernels
from convac.version import __version__

_OBJECTS_BETWEEN_COLLECTIONS = 500_000
"""Importing torch and pandas makes about so many, none of them garbage."""

app = typer.Typer(
    help="Describe, analyse and train convolutional arithmetic circuits. Start with: convac demo",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for module in pkgutil.iter_modules(commands.__path__):
    command = getattr(importlib.import_module(f"{commands.__name__}.{module.name}"), module.name)
    app.command(short_help=(command.__doc__ or "").partition("\n")[0])(command)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"convac {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version)
    ] = False,
) -> None:
    pass


def say(message: object) -> None:
    """Write to standard error. Control characters in users' text are shown, not obeyed."""
    shown = (c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in str(message))
    print("".join(shown), file=sys.stderr)


class _Messages(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(record.getMessage())


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.isatty():
        sys.stdout.reconfigure(encoding="utf-8")  # a file or a pipe, whatever the locale
    logger = logging.getLogger("convac")
    logger.setLevel(logging.INFO)
    logger.handlers = [_Messages()]
    warnings.showwarning = lambda message, *_, **__: say(f"warning: {message}")
    # Exit by an exception, so that partial files are removed.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    atexit.register(gc.freeze)  # spares a last search of torch's objects for cycles
    thresholds = gc.get_threshold()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    try:
        app(prog_name="convac")
    except (ValueError, OSError, FloatingPointError, MemoryError) as error:
        say(f"error: {error}")
        sys.exit(1)
    except RuntimeError as error:  # which is how torch reports a lack of memory
        if not any(words in str(error) for words in ("can't allocate memory", "out of memory")):
            raise
        say("error: out of memory. Try fewer features, a narrower network or a smaller batch")
        sys.exit(1)
    finally:  # the caller may be a program that goes on
        gc.set_threshold(*thresholds)
        postpone_kernels(False)
