"""Any function of the parameters, with its gradient."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bootfit.errors import InputError
from bootfit.models.tracing import Traced, trace
from bootfit.results.intervals import Interval
from bootfit.results.solved import Solved
from bootfit.runner.devices import double_precision

OfParams = Callable[[dict[str, Any]], Any]


class Derived(NamedTuple):
    """A function of the parameters, with its uncertainty."""

    value: Any
    stderr: Any
    interval: Interval
    #: Its value in each replicate, if it came from a bootstrap.
    samples: np.ndarray | None = None

    @property
    def n_failed(self) -> Any:
        """How many replicates have no value: their fit failed, or the function is NaN there."""
        return 0 if self.samples is None else np.isnan(self.samples).sum(-1)


def value_and_gradient(solved: Solved, function: OfParams) -> tuple[np.ndarray, np.ndarray]:
    """At each member's estimate."""
    with double_precision():
        params = solved.fits["params"]
        value, gradient = jax.vmap(jax.value_and_grad(_traced(solved, function)))(params)
        return np.asarray(value), np.asarray(gradient)


def at_each(solved: Solved, function: OfParams, params: np.ndarray) -> np.ndarray:
    """The function of each vector on the last axis of ``params``, which it sees one at a time."""
    flat, names = params.reshape(-1, params.shape[-1]), solved.job.names
    with double_precision(), np.errstate(all="ignore"):
        try:
            values = np.asarray(jax.vmap(_traced(solved, function))(flat))
        except (InputError, TypeError):  # written with NumPy, which JAX cannot map
            values, known = np.full(len(flat), np.nan), ~np.isnan(flat).any(1)
            values[known] = [
                _number(function, dict(zip(names, row, strict=True))) for row in flat[known]
            ]
    return np.where(np.isnan(flat).any(1), np.nan, values).reshape(params.shape[:-1])


def rough_gradient(solved: Solved, function: OfParams) -> np.ndarray:
    """By central differences, which any function allows; 0 where they fail."""
    steps = 1e-4 * solved.stderr
    shifts = steps[:, None] * np.eye(steps.shape[1])
    above, below = at_each(solved, function, solved.fits["params"][:, None] + [shifts, -shifts])
    return np.nan_to_num((above - below) / np.where(steps > 0, 2 * steps, 1), posinf=0, neginf=0)


def _traced(solved: Solved, function: OfParams) -> Traced:
    def of_vector(params: jax.Array) -> jax.Array:
        return _scalar(jnp.asarray(function(dict(zip(solved.job.names, params, strict=True)))))

    return trace(of_vector, solved.fits["params"][0])


def _number(function: OfParams, params: dict[str, Any]) -> float:
    try:
        value = np.asarray(function(params))
    except (ValueError, ArithmeticError):  # the math module raises where NumPy gives NaN
        return np.nan
    if np.iscomplexobj(value):
        raise InputError("the function returns complex numbers; return their size or one part")
    return float(_scalar(value))


def _scalar(value: Any) -> Any:
    if value.size != 1:
        raise InputError(f"the function must return one number, but returns shape {value.shape}")
    return value.reshape(())
