"""Where programs run, in what precision, and how large a chunk suits the hardware."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from bootfit.batch.executables import Recipe, run, shardings
from bootfit.core.solution import arithmetic
from bootfit.errors import InputError

#: Rows × lanes in one chunk on a CPU: enough to hide the cost of a launch, and still in cache.
#: A power of two would make the rows of a solver's state collide in the cache.
CPU_POINTS = 64_000
#: Long data sets get up to this many lanes, in up to eight times as many points.
LEAST_CPU_LANES = 120
#: A generous count of the bytes that one row of one lane needs while a chunk is solved.
BYTES_PER_POINT = 256
MOST_ACCELERATOR_POINTS = 2**26


Devices = int | str | Sequence[Any] | None


@contextmanager
def double_precision() -> Iterator[None]:
    """The settings that our programs assume, for this thread only."""
    with jax.enable_x64(True), jax.debug_nans(False), arithmetic():
        yield


@dataclass(frozen=True)
class Placement:
    """This process's devices for a job, and whether other hosts share the job."""

    devices: tuple[Any, ...]
    across_hosts: bool = False
    #: Whether the compiler must keep every operation in the order written.
    strict: bool = False

    @classmethod
    def choose(cls, devices: Devices = None) -> "Placement":
        """From a count, a platform name, a list of devices, or None for all on every host."""
        if devices is None or isinstance(devices, str):
            try:
                return cls(tuple(jax.local_devices(backend=devices)), jax.process_count() > 1)
            except RuntimeError as error:
                raise InputError(f"devices={devices!r} is not available: {error}") from None
        local = jax.local_devices()
        if isinstance(devices, int | np.integer):
            if not 1 <= devices <= len(local):
                raise InputError(f"devices={devices}, but {len(local)} can be used here")
            return cls(tuple(local[:devices]))
        listed = [devices] if isinstance(devices, jax.Device) else list(devices)
        mine = [d for d in listed if getattr(d, "process_index", None) == jax.process_index()]
        if not mine:
            raise InputError("devices must include one of this process's jax.local_devices()")
        return cls(tuple(mine), len(mine) < len(listed))

    @property
    def on_cpu(self) -> bool:
        return self.devices[0].platform == "cpu"

    @property
    def threads(self) -> int:
        """A CPU needs a thread for each core; three keep an accelerator's queue from emptying."""
        if not self.on_cpu:
            return 3
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        return cores or 1

    def lanes(self, size: int, share: float = 1.0) -> int:
        """How many data sets of ``size`` rows fill a ``share`` of a chunk on every device."""
        points = np.clip(LEAST_CPU_LANES * size, CPU_POINTS, 8 * CPU_POINTS)
        if not self.on_cpu:
            memory = (self.devices[0].memory_stats() or {}).get("bytes_limit", 2**32)
            points = min(memory // (BYTES_PER_POINT * self.threads), MOST_ACCELERATOR_POINTS)
        return max(int(points * share) // size, 1) * len(self.devices)

    def for_lanes(self, lanes: int) -> "Placement":
        return self if lanes % len(self.devices) == 0 else Placement(self.devices[:1])

    def keep(self, shared: Any) -> Any:
        """Copy to every device, once, what many launches will share."""
        return jax.device_put(shared, shardings(self.devices)[0])

    def launch(self, function: Callable[..., Any], shared: Any, lanes: Any, **static: Any) -> Any:
        """``function(shared, lanes, **static)``, with the lanes divided among the devices."""
        leaves, structure = jax.tree.flatten((lanes, shared))
        leaves = [leaf if hasattr(leaf, "dtype") else np.asarray(leaf) for leaf in leaves]
        types = tuple((leaf.shape, leaf.dtype) for leaf in leaves)
        devices = self.for_lanes(len(leaves[0])).devices
        recipe = Recipe(function, (*static.items(),), structure, types, self.strict, devices)
        return run(recipe, leaves)


def to_host(tree: Any) -> Any:
    return jax.tree.map(np.asarray, tree)
