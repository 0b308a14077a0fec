"""The ``bootfit`` command. Nothing heavy is imported until the arguments have been checked."""

import io
import os
import sys
import warnings
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

from bootfit.command.arguments import parse
from bootfit.errors import FitError, InputError
lazy from bootfit.batch import cache
lazy from bootfit.command import cluster, demo, fitting, outputs

FIT_FAILED, BAD_INPUT, INTERRUPTED, PIPE_CLOSED = 1, 2, 130, 141


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command and return its exit code."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("default", UserWarning)
            # Some libraries' deprecations are user warnings too, and no user can act on them.
            warnings.simplefilter("ignore", DeprecationWarning)
            warnings.showwarning = _show_warning
            code = _run(argv)
        sys.stdout.flush()
        return code
    except BrokenPipeError:
        # Python would otherwise complain as it flushes the stream again on exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return PIPE_CLOSED
    except KeyboardInterrupt:
        _complain("interrupted")
        return INTERRUPTED
    except FitError as error:
        _complain(f"the fit failed: {error}")
        return FIT_FAILED
    except (InputError, OSError, MemoryError) as error:
        message = str(error).replace('nan_policy="omit"', "--omit-nan")
        _complain(f"error: {message or 'out of memory'}")
        return BAD_INPUT


def _run(argv: Sequence[str] | None) -> int:
    try:
        args = parse(argv)
    except SystemExit as stop:
        return int(stop.code or 0)
    outputs.check(args)
    with cluster.joined(args) as leads, cache.switched_off() if args.no_cache else nullcontext():
        return demo.run(args) if args.command == "demo" else fitting.run(args, leads)


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    _complain(f"warning: {message}")


def _complain(message: str) -> None:
    # Messages quote the file's names, which must not reach the terminal as control codes.
    shown = message if message.isprintable() else repr(message)[1:-1]
    print(f"bootfit: {shown}", file=sys.stderr)
