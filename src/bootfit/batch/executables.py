"""Compiled programs: kept in memory, loaded from the cache, or else traced and compiled."""

import pickle
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.experimental import serialize_executable
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from bootfit.batch import cache as disk
from bootfit.batch.keys import key_of
from bootfit.core import compiler
from bootfit.models.structure import all_equations

#: Each program holds a few hundred memory mappings, and a process gets only 65,530 on Linux.
MOST_PROGRAMS = 96
#: On a CPU these share their work out to XLA's thread pool from one of its threads, and wait.
#: If every thread does so at once none is left to work, so programs with them take turns.
_POOL_USERS = {"cholesky", "eig", "eigh", "fft", "geqrf", "lu", "qr", "svd", "triangular_solve"}
_POOL_USERS |= {"hessenberg", "householder_product", "schur", "tridiagonal", "tridiagonal_solve"}
_POOL_LOCK, _PROGRAMS_LOCK = threading.Lock(), threading.Lock()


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
        return compiler.cpu_groups(self.types[0][0][0] == 1, self.strict) if self.on_cpu else []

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

    def __call__(self, leaves: list[Any]) -> Any:
        if not self.waits_for_pool:
            return jax.tree.unflatten(self.result, self.call(*leaves))
        with _POOL_LOCK:
            return jax.tree.unflatten(self.result, jax.block_until_ready(self.call(*leaves)))


def run(recipe: Recipe, leaves: list[Any]) -> Any:
    with _PROGRAMS_LOCK:
        program = _program(recipe)
    # A second thread waits for the first one's compilation instead of repeating it.
    with program.lock:
        if program.executable is None:
            return program.first_run(leaves)
    return program.executable(leaves)


@cache
def shardings(devices: tuple[Any, ...]) -> tuple[Any, Any]:
    """For a value that every device has, and for one whose lanes are divided among them."""
    if len(devices) == 1:
        # Newer versions of JAX deprecate the class, and older ones may lack the function.
        make = getattr(jax.sharding, "make_single_device_sharding", None)
        return ((make or getattr(jax.sharding, "SingleDeviceSharding"))(devices[0]),) * 2  # noqa: B009
    mesh = Mesh(np.array(devices), ("devices",))
    return NamedSharding(mesh, PartitionSpec()), NamedSharding(mesh, PartitionSpec("devices"))


@dataclass
class _Program:
    recipe: Recipe
    lock: Any
    executable: Executable | None = None

    def first_run(self, leaves: list[Any]) -> Any:
        recipe = self.recipe
        key = key_of(recipe.devices, *recipe[:-1], recipe.option_groups) if disk.folder() else None
        if key and (stored := disk.read(key)):
            # Whatever keeps a stored program from loading or running, compiling mends it.
            with suppress(Exception):
                loaded = _loaded(stored, recipe.devices)
                result, self.executable = jax.block_until_ready(loaded(leaves)), loaded
                return result
        self.executable = _compiled(recipe)
        # One that came from JAX's own cache would be stored without its kernels.
        if key and not jax.config.values["jax_compilation_cache_dir"]:
            with suppress(ValueError, NotImplementedError, jax.errors.JaxRuntimeError):
                call, *facts = self.executable
                disk.write(key, pickle.dumps((serialize_executable.serialize(call), *facts)))
        return self.executable(leaves)


def _compiled(recipe: Recipe) -> Executable:
    traced, result = recipe.trace()
    names = {equation.primitive.name for equation in all_equations(traced.jaxpr.jaxpr)}
    waits_for_pool = recipe.on_cpu and not names.isdisjoint(_POOL_USERS)
    return Executable(traced.lower().compile(), result, waits_for_pool)


def _loaded(stored: bytes, devices: tuple[Any, ...]) -> Executable:
    serialised, result, waits_for_pool = pickle.loads(stored)
    if waits_for_pool:  # JAX finds LAPACK only when it lowers a call to it
        jax.jit(jax.lax.linalg.cholesky).lower(np.eye(2))
    call = serialize_executable.deserialize_and_load(
        *serialised, backend=devices[0].client, execution_devices=devices
    )
    return Executable(call, result, waits_for_pool)


@lru_cache(MOST_PROGRAMS)
def _program(recipe: Recipe) -> _Program:
    return _Program(recipe, threading.Lock())
