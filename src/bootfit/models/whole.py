"""Functions of the whole array, such as a convolution or an ODE, seen one row at a time."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import jaxpr_as_fun

from bootfit.core.equations import all_equations
from bootfit.models.modes import in_both_modes
from bootfit.models.tracing import WRONG_SHAPE, Traced

#: Rows on which a function is tried all at once; no array of its own is likely to have this length.
PROBE_ROWS = 47
_ALONG_AN_AXIS = ("cum", "sort", "rev", "fft", "conv_", "gather", "dot_general", "iota")


def entry_of(function: Traced, theta: Array, grid: tuple[Array, ...], place: Array) -> Array:
    """One entry of ``function(theta, grid)``.

    Mapped over the rows, only the indexing is repeated: the function and each of its Jacobians
    are worked out once. That also gives forward mode to one that has only reverse mode.
    """
    bare = replace(function, closed_over=[], hidden_zero=None)

    def evaluate(theta: Array, *others: Array) -> Array:
        traced = replace(bare, closed_over=list(others[len(grid) :]))
        return traced(tuple(theta), others[: len(grid)])

    jacobian = jax.jacrev if function.reverse_only else jax.jacfwd
    return in_both_modes(evaluate, jacobian)(place, theta, *grid, *function.closed_over)


def mixes_rows(
    of_row: Traced, recorded: Callable[[int], Any], x: tuple[Array, ...], values: list[Any]
) -> bool:
    """Whether a function gives another answer for the rows together than one by one.

    ``recorded(n)`` is its jaxpr for n rows. Without numbers at hand, it is taken to where it may.
    """
    try:
        whole = recorded(PROBE_ROWS)
    except WRONG_SHAPE:
        return False
    if whole.out_avals[0].shape != (PROBE_ROWS,):
        return False
    if not any(map(_may_mix_rows, all_equations(whole))):
        return False
    if any(isinstance(leaf, jax.core.Tracer) for leaf in (*x, *whole.consts)):
        return True
    rows = np.linspace(0, len(x[0]) - 1, PROBE_ROWS).astype(int)
    chosen = tuple(np.asarray(variable)[rows] for variable in x)
    with jax.ensure_compile_time_eval():
        apart = jax.vmap(of_row, (None, 0))(values, chosen)
        inputs = (jnp.asarray(entry, whole.in_avals[0].dtype) for entry in (*values, *chosen))
        (together,) = jaxpr_as_fun(whole)(*inputs)
    tolerance, size = np.finfo(apart.dtype).eps ** 0.5, np.nan_to_num(np.abs(apart)).max()
    return not np.allclose(together, apart, tolerance, tolerance * size, equal_nan=True)


def _may_mix_rows(equation: Any) -> bool:
    into, out = (
        [PROBE_ROWS in v.aval.shape for v in side] for side in (equation.invars, equation.outvars)
    )
    return any(into + out) and (not all(out) or equation.primitive.name.startswith(_ALONG_AN_AXIS))
