"""Compiled programs: kept in memory, loaded from the cache, or else traced and compiled."""

import pickle
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.experimental import serialize_executable
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from bootfit.batch import cache as disk
from bootfit.batch.keys import key_of
from bootfit.core import compiler, threads

#: Each program holds a few hundred memory mappings, and a process gets only 65,530 on Linux.
MOST_PROGRAMS = 96
_PROGRAMS_LOCK = threading.Lock()


class Recipe(NamedTuple):
    """All that decides the program for ``function(shared, lanes, **static)``."""

    function: Callable[..., Any]
    static: tuple[tuple[str, Any], ...]
    #: That of (lanes, shared), and the shape and dtype of each of its leaves.
    structure: Any
    types: tuple[tuple[tuple[int, ...], Any], ...]
    #: Whether the compiler must keep every operation in the order written.
    strict: bool
    devices: tuple[Any, ...]

    @property
    def on_cpu(self) -> bool:
        return self.devices[0].platform == "cpu"

    @property
    def option_groups(self) -> list[dict[str, Any]]:
        return compiler.cpu_groups(self.strict) if self.on_cpu else []

    @property
    def width(self) -> int:
        """The lanes on each device."""
        return dict(self.static).get("width", self.types[0][0][0] // len(self.devices))

    def trace(self) -> tuple[Any, Any]:
        """The program from leaves to leaves, and the structure of its result."""
        structures, (shared, divided) = [], shardings(self.devices)

        def body(*leaves: Any) -> list[Any]:
            lanes, common = jax.tree.unflatten(self.structure, leaves)
            results, structure = jax.tree.flatten(self.function(common, lanes, **dict(self.static)))
            structures.append(structure)
            return results

        n_lanes = self.structure.children()[0].num_leaves
        places = [divided] * n_lanes + [shared] * (len(self.types) - n_lanes)
        call: Any = body
        if len(self.devices) > 1:
            # With check_vma, lanes that start from one shared value are pooled across devices.
            specs = tuple(place.spec for place in places)
            call = jax.shard_map(
                body, mesh=shared.mesh, in_specs=specs, out_specs=divided.spec, check_vma=False
            )
        call.__name__ = self.function.__name__
        options = compiler.known(self.option_groups)
        jitted = jax.jit(call, in_shardings=places, out_shardings=divided, compiler_options=options)
        with compiler.tracing_for(self.devices[0].platform):
            return jitted.trace(*(jax.ShapeDtypeStruct(*t) for t in self.types)), structures[0]


class Executable(NamedTuple):
    call: Any
    result: Any
    waits_for_pool: bool
    #: The bytes that it needs on each device, beyond its inputs.
    memory: int

    def __call__(self, leaves: list[Any], memory: float) -> Any:
        if self.memory > memory:
            raise jax.errors.JaxRuntimeError(f"RESOURCE_EXHAUSTED: it needs {self.memory} bytes")
        if not self.waits_for_pool:
            return jax.tree.unflatten(self.result, self.call(*leaves))
        with threads.POOL_LOCK:
            return jax.tree.unflatten(self.result, jax.block_until_ready(self.call(*leaves)))


def run(recipe: Recipe, leaves: list[Any], memory: float) -> Any:
    """The program's result, unless it needs more than ``memory`` bytes."""
    with _PROGRAMS_LOCK:
        program = _program(recipe)
    # A second thread waits for the first one's compilation instead of repeating it.
    with program.lock:
        if program.executable is None and (loaded := program.load()):
            try:
                return jax.block_until_ready(loaded(leaves, memory))
            except Exception as error:  # it is damaged in some way that compiling mends
                if "RESOURCE_EXHAUSTED" in str(error):
                    raise
                program.executable = None
        executable = program.executable or program.compile()
    return executable(leaves, memory)


@cache
def shardings(devices: tuple[Any, ...]) -> tuple[Any, Any]:
    """For a value that every device has, and for one whose lanes are divided among them."""
    if len(devices) == 1:
        return (jax.sharding.make_single_device_sharding(devices[0]),) * 2
    mesh = Mesh(np.array(devices), ("devices",))
    return NamedSharding(mesh, PartitionSpec()), NamedSharding(mesh, PartitionSpec("devices"))


@dataclass
class _Program:
    recipe: Recipe
    lock: Any
    executable: Executable | None = None

    @cached_property
    def _key(self) -> str | None:
        recipe = self.recipe
        return key_of(recipe.devices, *recipe[:-1], recipe.option_groups) if disk.folder() else None

    def load(self) -> Executable | None:
        if self._key and (stored := disk.read(self._key)):
            with suppress(Exception):
                (serialised, *facts), devices = pickle.loads(stored), self.recipe.devices
                arguments = *serialised, devices[0].client, devices
                call = serialize_executable.deserialize_and_load(*arguments)
                loaded = Executable(call, *facts)
                if loaded.waits_for_pool:  # JAX finds LAPACK only when it lowers a call to it
                    jax.jit(jax.lax.linalg.cholesky).lower(np.eye(2))
                self.executable = loaded
        return self.executable

    def compile(self) -> Executable:
        traced, result = self.recipe.trace()
        call, on_cpu = traced.lower().compile(), self.recipe.on_cpu
        needs = None if on_cpu else call.memory_analysis()
        memory = needs.temp_size_in_bytes + needs.output_size_in_bytes if needs else 0
        facts = result, on_cpu and threads.waits_for_pool(traced.jaxpr), memory
        self.executable = Executable(call, *facts)
        # One that came from JAX's own cache would be stored without its kernels.
        if self._key and not jax.config.values["jax_compilation_cache_dir"]:
            with suppress(Exception):  # a program that cannot be stored still runs
                disk.write(self._key, pickle.dumps((serialize_executable.serialize(call), *facts)))
        return self.executable


@lru_cache(MOST_PROGRAMS)
def _program(recipe: Recipe) -> _Program:
    return _Program(recipe, threading.Lock())
