"""Any function of the parameters, with its gradient."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from bootfit.batch.devices import double_precision
from bootfit.errors import InputError
from bootfit.inference.intervals import Interval
from bootfit.inference.solved import Solved
from bootfit.models.formula import Expression
from bootfit.models.tracing import Traced, trace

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


def named(solved: Solved, function: OfParams | str) -> tuple[OfParams, str]:
    """The function that a formula stands for, and what to call its value."""
    if isinstance(function, str):
        expression = Expression(function, solved.job.model.parameters)
        return expression, expression.name
    if not callable(function):
        raise InputError(
            f'derive takes a formula such as "1/slope", or a function; got {function!r}'
        )
    return function, ""


def first_order(solved: Solved, function: OfParams, level: float) -> Derived:
    fits = solved.fits
    with double_precision():
        traced = _traced(solved, function)
        value, gradient = map(
            np.asarray, (jax.vmap(f)(fits["params"]) for f in (traced, jax.jacrev(traced)))
        )
    gradient = gradient.reshape(len(value), -1, gradient.shape[-1])
    error = np.sqrt(np.maximum(np.sum(gradient @ fits["cov"] * gradient, 2), 0))
    dof = None
    if "sandwich_dof" in fits:
        dof = fits["sandwich_dof"].min(1, keepdims=True)
        dof = solved.unit_dof(gradient @ solved.jacobian) if solved.job.has_code else dof
    error, reach = (
        a.reshape(value.shape) for a in (error, solved.standard_errors_at(level, dof) * error)
    )
    ends = Interval(solved.shaped(value - reach), solved.shaped(value + reach), "delta")
    return Derived(solved.shaped(value), solved.shaped(error), ends)


def at_each(solved: Solved, function: OfParams, params: np.ndarray) -> np.ndarray:
    """The function of each vector on the last axis of ``params``, which it sees one at a time."""
    flat = params.reshape(-1, params.shape[-1])
    known = ~np.isnan(flat).any(1)
    with double_precision(), np.errstate(all="ignore"):
        try:
            values = np.array(jax.vmap(_traced(solved, function))(flat))
        except InputError, TypeError:  # written with NumPy, which JAX cannot map
            found = np.broadcast_arrays(
                np.nan, *(_by_numpy(solved, function, v) for v in flat[known])
            )
            values = np.empty((len(flat), *found[0].shape))
            values[known] = found[1:]
    values[~known] = np.nan
    return values.reshape(params.shape[:-1] + values.shape[1:])


def rough_gradient(solved: Solved, function: OfParams) -> np.ndarray:
    """Of shape (members, values, parameters), by central differences, which any function allows."""
    steps = 1e-4 * solved.stderr[..., None]
    shifts = steps * np.eye(steps.shape[1])
    above, below = at_each(solved, function, solved.fits["params"][:, None] + [shifts, -shifts])
    with np.errstate(all="ignore"):
        slopes = (above - below).reshape(*steps.shape[:2], -1) / (2 * steps)
    return np.swapaxes(np.nan_to_num(slopes, posinf=0, neginf=0), 1, 2)


def _traced(solved: Solved, function: OfParams) -> Traced:
    parameters = solved.job.model.parameters
    return trace(lambda vector: function(parameters.named(vector)), solved.fits["params"][0])


def _by_numpy(solved: Solved, function: OfParams, vector: np.ndarray) -> np.ndarray:
    parameters = solved.job.model.parameters
    shapes = zip(parameters.places.items(), parameters.shapes, strict=True)
    try:
        value = np.asarray(function({n: vector[place].reshape(s)[()] for (n, place), s in shapes}))
    except ValueError, ArithmeticError:  # the math module raises where NumPy gives NaN
        return np.array(np.nan)
    if np.iscomplexobj(value):
        raise InputError("the function returns complex numbers; return their size or one part")
    return value
