"""Refusing, before any work, a request that cannot fit in memory."""

import os
from contextlib import suppress
from functools import cache
from pathlib import Path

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
    with suppress(OSError, ValueError):
        group = Path("/proc/self/cgroup").read_text().rpartition("::/")[2].strip()
        limits.append(int(Path("/sys/fs/cgroup", group, "memory.max").read_text()))
    return min(limits)
