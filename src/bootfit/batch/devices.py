"""Where programs run, in what precision, and how large a chunk suits the hardware."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, lru_cache, partial
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from bootfit.batch.compiler import cpu_options
from bootfit.core.solution import arithmetic
from bootfit.errors import InputError
from bootfit.models.structure import all_equations

#: Rows × lanes in one chunk on a CPU: enough to hide the cost of a launch, and still in cache.
#: A power of two would make the rows of a solver's state collide in the cache.
CPU_POINTS = 64_000
#: Long data sets get up to this many lanes, in up to eight times as many points.
LEAST_CPU_LANES = 120
#: A generous count of the bytes that one row of one lane needs while a chunk is solved.
BYTES_PER_POINT = 256
MOST_ACCELERATOR_POINTS = 2**26

#: Each program holds a few hundred memory mappings, and a process gets only 65,530 on Linux.
MOST_PROGRAMS = 96
_PROGRAMS_LOCK = threading.Lock()
#: On a CPU these share their work out to XLA's thread pool from one of its threads, and wait.
#: If every thread does so at once none is left to work, so programs with them take turns.
_POOL_USERS = {"cholesky", "eig", "eigh", "fft", "geqrf", "lu", "qr", "svd", "triangular_solve"}
_POOL_LOCK = threading.Lock()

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
        return jax.device_put(shared, _shardings(self.devices)[0])

    def launch(self, function: Callable[..., Any], shared: Any, lanes: Any, **static: Any) -> Any:
        """``function(shared, lanes, **static)``, with the lanes divided among the devices."""
        leaves, structure = jax.tree.flatten((lanes, shared))
        shapes = tuple(np.shape(leaf) for leaf in leaves)
        devices = self.for_lanes(shapes[0][0]).devices
        with _PROGRAMS_LOCK:
            program = _program(
                function, devices, self.strict, (*static.items(),), shapes, structure
            )
        # A second thread waits for the first one's compilation instead of repeating it.
        with program.lock:
            if program.waits_for_pool is None:
                traced = program.call.trace(shared, lanes).jaxpr
                program.waits_for_pool = self.on_cpu and _waits_for_pool(traced)
                return program.run(shared, lanes)
        return program.run(shared, lanes)


@dataclass
class _Program:
    call: Any
    lock: Any = field(default_factory=threading.Lock)
    #: None until the program has been compiled.
    waits_for_pool: bool | None = None

    def run(self, shared: Any, lanes: Any) -> Any:
        if not self.waits_for_pool:
            return self.call(shared, lanes)
        with _POOL_LOCK:
            return jax.block_until_ready(self.call(shared, lanes))


def _waits_for_pool(closed_jaxpr: Any) -> bool:
    return any(e.primitive.name in _POOL_USERS for e in all_equations(closed_jaxpr.jaxpr))


@lru_cache(MOST_PROGRAMS)
def _program(
    function: Callable[..., Any],
    devices: tuple[Any, ...],
    strict: bool,
    static: Any,
    shapes: Any,
    structure: Any,
) -> _Program:
    """A ``jit`` of its own for each shape and structure, so that an unused one can be freed."""
    body: Any = partial(function, **dict(static))
    shared, divided = _shardings(devices)
    if len(devices) > 1:
        # With check_vma, lanes that start from one shared value are pooled across devices.
        specs = (shared.spec, divided.spec)
        body = jax.shard_map(
            body, mesh=shared.mesh, in_specs=specs, out_specs=divided.spec, check_vma=False
        )
    options = cpu_options(shapes[0][0] == 1, strict) if devices[0].platform == "cpu" else {}
    return _Program(
        jax.jit(
            body, in_shardings=(shared, divided), out_shardings=divided, compiler_options=options
        )
    )


def to_host(tree: Any) -> Any:
    return jax.tree.map(np.asarray, tree)


@cache
def _shardings(devices: tuple[Any, ...]) -> tuple[Any, Any]:
    if len(devices) == 1:
        # Newer versions of JAX deprecate the class, and older ones may lack the function.
        make = getattr(jax.sharding, "make_single_device_sharding", None)
        return ((make or getattr(jax.sharding, "SingleDeviceSharding"))(devices[0]),) * 2  # noqa: B009
    mesh = Mesh(np.array(devices), ("devices",))
    return NamedSharding(mesh, PartitionSpec()), NamedSharding(mesh, PartitionSpec("devices"))
