"""Where programs run, in what precision, and how large a chunk suits the hardware."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np

from bootfit.batch.executables import Recipe, run, shardings
from bootfit.core.solution import arithmetic
from bootfit.core.threads import cores
from bootfit.errors import InputError

#: Rows × lanes in one chunk on a CPU: enough to hide the cost of a launch, and still in cache.
#: A power of two would make the rows of a solver's state collide in the cache.
CPU_POINTS = 64_000
#: Long data sets get up to this many lanes, in up to eight times as many points.
LEAST_CPU_LANES = 120
#: On an accelerator: the most points in a chunk, the bytes that one is expected to need, and the
#: share of the memory for all the chunks in flight.
MOST_ACCELERATOR_POINTS, BYTES_PER_POINT, MEMORY_SHARE = 2**24, 256, 0.6
#: Chunks are halved no further than this.
LEAST_ROOM = 2.0**-14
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
    #: The share of the usual chunk that the devices have proved to have room for.
    room: list[float] = field(default_factory=lambda: [1.0], compare=False)

    @classmethod
    def choose(cls, devices: Devices = None) -> Placement:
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
        return cores() if self.on_cpu else 3

    @property
    def memory(self) -> float:
        """The bytes that one chunk may take on each device."""
        if self.on_cpu:
            return np.inf
        limit = (self.devices[0].memory_stats() or {}).get("bytes_limit", 2**32)
        return MEMORY_SHARE * limit / self.threads

    def lanes(self, size: int, share: float = 1.0) -> int:
        """How many data sets of ``size`` rows fill a ``share`` of a chunk on every device."""
        points: float = min(max(LEAST_CPU_LANES * size, CPU_POINTS), 8 * CPU_POINTS)
        if not self.on_cpu:
            points = min(self.memory / BYTES_PER_POINT, MOST_ACCELERATOR_POINTS)
        return max(int(points * share * self.room[0]) // size, 1) * len(self.devices)

    def within_memory[Result](self, work: Callable[[], Result]) -> Result:
        """``work()``, again with smaller chunks for as long as it needs too much memory."""
        while True:
            try:
                return work()
            except jax.errors.JaxRuntimeError as error:
                if "RESOURCE_EXHAUSTED" not in str(error):
                    raise
                if self.room[0] <= LEAST_ROOM:
                    self.room[0] = 1.0
                    raise MemoryError(
                        "the device has too little free memory for even one of these fits; free "
                        'it, use fewer rows, or pass devices="cpu"'
                    ) from error
                self.room[0] /= 2

    def for_lanes(self, lanes: int) -> Placement:
        return self if lanes % len(self.devices) == 0 else Placement(self.devices[:1])

    def keep(self, shared: Any) -> Any:
        """Copy to every device, once, what many launches will share."""
        return jax.device_put(shared, shardings(self.devices)[0])

    def launch(self, function: Callable[..., Any], shared: Any, lanes: Any, **static: Any) -> Any:
        """``function(shared, lanes, **static)``, with the lanes divided among the devices."""
        recipe, leaves = self.recipe(function, shared, lanes, static)
        # One lane cannot be made smaller, so it may try for all the memory there is.
        return run(recipe, leaves, self.memory if recipe.width > 2 else np.inf)

    def recipe(
        self, function: Callable[..., Any], shared: Any, lanes: Any, static: dict[str, Any]
    ) -> tuple[Recipe, list[Any]]:
        leaves, structure = jax.tree.flatten((lanes, shared))
        leaves = [leaf if hasattr(leaf, "dtype") else np.asarray(leaf) for leaf in leaves]
        types = tuple((leaf.shape, leaf.dtype) for leaf in leaves)
        devices = self.for_lanes(len(leaves[0])).devices
        return Recipe(function, (*static.items(),), structure, types, self.strict, devices), leaves


def to_host(tree: Any) -> Any:
    return jax.tree.map(np.asarray, tree)
