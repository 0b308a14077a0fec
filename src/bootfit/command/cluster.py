"""Joining the processes of a distributed run."""

import os
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout

from bootfit.batch.cluster import join_cluster


@contextmanager
def joined(args: Namespace) -> Iterator[bool]:
    """Yield whether this is the process that prints and writes."""
    if not args.distributed:
        yield True
        return
    with _libraries_print_to_stderr():
        yield join_cluster(args.coordinator, args.processes, args.process_id)


@contextmanager
def _libraries_print_to_stderr() -> Iterator[None]:
    """Gloo announces its connections on standard output, which would spoil JSON or CSV there."""
    sys.stdout.flush()
    with open(os.dup(1), "w", encoding=sys.stdout.encoding, errors="backslashreplace") as results:
        os.dup2(2, 1)
        try:
            with redirect_stdout(results):
                yield
        finally:
            os.dup2(results.fileno(), 1)
