"""Refusing, before any work, a request that cannot fit in memory."""

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath

from bootfit.errors import InputError


def require_memory(size: float, what: str, remedy: str) -> None:
    if size > _capacity():
        raise InputError(
            f"{what} would need {size / 2**30:,.1f} GiB of memory, and this machine has "
            f"{_capacity() / 2**30:,.1f} GiB; {remedy}"
        )


@cache
def _capacity() -> int:
    """Physical memory, or the container's or batch job's limit if that is lower."""
    limits = [2**42]
    with suppress(AttributeError, ValueError):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    return min([*limits, *group_limits(Path("/"))])


def group_limits(root: Path) -> Iterator[int]:
    """Those of our control group and all its parents, since Slurm sets a job's on a parent."""
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if controllers and "memory" not in controllers.split(","):
                continue
            # Version 2 has one tree, and version 1 has one for each controller.
            name = "memory.limit_in_bytes" if controllers else "memory.max"
            own = PurePosixPath(group.lstrip("/"))
            for folder in (own, *own.parents):
                with suppress(OSError, ValueError):
                    yield int((root / "sys/fs/cgroup" / controllers / folder / name).read_text())
