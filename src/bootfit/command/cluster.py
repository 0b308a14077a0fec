"""Joining the processes of a distributed run."""

import os
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout

import jax

from bootfit.errors import InputError


@contextmanager
def joined(args: Namespace) -> Iterator[bool]:
    """Yield whether this is the process that prints and writes."""
    if not args.distributed:
        yield True
        return
    if args.coordinator is not None and not args.coordinator.rpartition(":")[2].isdecimal():
        raise InputError(f"--coordinator takes HOST:PORT, not {args.coordinator!r}")
    with _libraries_print_to_stderr():
        try:
            jax.distributed.initialize(
                args.coordinator,
                args.processes,
                args.process_id,
                # JAX would otherwise listen on every interface.
                coordinator_bind_address=args.coordinator,
            )
        except (ValueError, RuntimeError) as error:
            raise InputError(
                f"--distributed could not join the processes: {str(error).rstrip('.')}; outside "
                "Slurm and Open MPI, give --coordinator, --processes and --process-id"
            ) from None
        yield jax.process_index() == 0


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
