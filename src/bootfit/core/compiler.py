"""How our programs are compiled for their platform. No global setting is changed."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp

# Sums must be free to reorder, or they are not vectorised. The leave covers a whole program,
# so a user's arithmetic is fenced off (models/evaluation.py), or the program goes without it.
REORDER_SUMS = {
    "xla_cpu_enable_fast_math": True,
    "xla_cpu_fast_math_honor_nans": True,
    "xla_cpu_fast_math_honor_infs": True,
    "xla_cpu_fast_math_honor_division": True,
    "xla_cpu_fast_math_honor_functions": True,
}
# Calling a library for each sum over a few coordinates costs more than the sum.
NO_LIBRARY_FUSIONS = {"xla_cpu_experimental_ynn_fusion_type": ""}
# Hoisting a term of each row out of the solver's loop trades a subtraction for a new array.
NO_HOISTING = {"xla_disable_hlo_passes": "while-loop-invariant-code-motion"}


_platform: ContextVar[str] = ContextVar("platform", default="")


def cpu_groups(strict: bool) -> list[dict[str, Any]]:
    """The options for a CPU, in groups that go together. They change only the speed."""
    return [*[REORDER_SUMS] * (not strict), NO_LIBRARY_FUSIONS, NO_HOISTING]


def known(groups: list[dict[str, Any]]) -> dict[str, Any]:
    """The options of those groups that this version of JAX knows."""
    everything = {name: value for group in groups for name, value in group.items()}
    if not groups or _known(*everything.items()):
        return everything
    return {
        name: value for group in groups if _known(*group.items()) for name, value in group.items()
    }


@contextmanager
def tracing_for(platform: str) -> Iterator[None]:
    token = _platform.set(platform)
    try:
        yield
    finally:
        _platform.reset(token)


def for_cpu() -> bool:
    """Whether the program that is being traced will run on a CPU. That decides only sizes."""
    return (_platform.get() or jax.default_backend()) == "cpu"


def vectorises() -> bool:
    """Whether that program is one of ours for a CPU, whose loops over rows are vectorised."""
    return _platform.get() == "cpu"


def stored(mask: Any) -> Any:
    """The same mask over lanes, worked out once.

    XLA repeats cheap operations for every entry that they decide on, but never a square root.
    """
    return jnp.sqrt(mask.astype(jnp.float32)) > 0 if mask.ndim and for_cpu() else mask


def stored_number(value: Any) -> Any:
    """The same number for each row, worked out once.

    XLA splits a loop that has many inputs, and each piece would work it out again.
    """
    return jax.lax.optimization_barrier(value) if vectorises() else value


@cache
def _known(*options: tuple[str, Any]) -> bool:
    try:
        jax.jit(lambda: (), compiler_options=dict(options)).lower().compile()
    except jax.errors.JaxRuntimeError:
        return False
    return True
