"""Sharing a run among the processes that ``jax.distributed`` has joined."""

import hashlib
from collections.abc import Mapping

import jax
import numpy as np
lazy from jax.experimental.multihost_utils import process_allgather

from bootfit.errors import InputError

#: Items gathered from each host at a time, which bounds the extra memory.
GATHER_ITEMS = 2**18


def own_share(total: int, process: int | None = None) -> range:
    index = jax.process_index() if process is None else process
    return range(total * index // jax.process_count(), total * (index + 1) // jax.process_count())


def require_same_run(identity: Mapping[str, str]) -> None:
    """Hosts that were given different jobs would otherwise splice their answers together."""
    digests = [hashlib.sha256(value.encode()).digest() for value in identity.values()]
    everyone = _gather(np.frombuffer(b"".join(digests), np.uint8).reshape(len(digests), -1))
    for aspect, differs in zip(identity, (everyone != everyone[0]).any((0, 2)), strict=True):
        if differs:
            raise InputError(
                f"the {aspect} differs between the joined processes; make the same call in "
                "each, or pass devices=jax.local_devices() to let each work alone"
            )


def exchange(results: Mapping[str, np.ndarray], total: int) -> None:
    """Complete ``results`` with every other host's share."""
    shares = [own_share(total, process) for process in range(jax.process_count())]
    longest = max(map(len, shares))
    for offset in range(0, longest, GATHER_ITEMS):
        steps = np.arange(offset, min(offset + GATHER_ITEMS, longest))
        mine = np.minimum(own_share(total).start + steps, total - 1)
        for column in results.values():
            for share, values in zip(shares, _gather(column[mine]), strict=True):
                owned = steps < len(share)
                column[share.start + steps[owned]] = values[owned]


def _gather(values: np.ndarray) -> np.ndarray:
    return np.asarray(process_allgather(values))
