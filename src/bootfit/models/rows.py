"""One row of a regression, and the variance that its errors give its residual."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bootfit.core.data import Data
from bootfit.core.objective import Coordinates
from bootfit.errors import InputError
from bootfit.models.elementary import log

#: From this many terms on, derivatives are taken by matrix products anyway.
FEWEST_STACKED = 8


class Row(NamedTuple):
    """One row, in its mean's scaled units."""

    x: tuple[Array, ...]
    y: Array
    #: The upper triangle of the error covariance, y last. Entries known to be 0 are left out.
    cov: dict[tuple[int, int], Array]
    #: +1 for an upper limit, −1 for a lower one, 0 for a measurement; None if there are no limits.
    limit: Array | None
    #: The least and greatest y that could have entered the sample; None for an open end.
    window: tuple[Array | None, Array | None] | None = None
    #: If the row is a mode of correlated rows, which one. Its x is then the change in that mode's.
    mode: Array | None = None

    def error_cov(self, i: int, j: int) -> Array | None:
        return self.cov.get((min(i, j), max(i, j)))

    def x_cov(self) -> Array:
        """The error covariance of x, on the first two axes."""
        axes, zero = range(len(self.x)), jnp.zeros_like(self.y)
        return jnp.array([[self.cov.get((min(i, j), max(i, j)), zero) for j in axes] for i in axes])

    @property
    def y_variance(self) -> Array | None:
        return self.cov.get((len(self.x), len(self.x)))

    @property
    def has_x_errors(self) -> bool:
        return any(i < len(self.x) for i, _ in self.cov)


def read_rows(data: Data, keys: tuple[str, ...] | None) -> Row:
    """All the rows, unscaled. ``keys`` orders the variables of an x that is a dict."""
    x = variables(data.x, keys)
    axes = range(len(x) + 1)
    if data.cov is not None:
        cov = {(i, j): data.cov[..., i, j] for i in axes for j in axes[i:]}
    else:
        errors = by_axis(data, keys, data.xerr, data.yerr)
        cov = {(k, k): error**2 for k, error in enumerate(errors) if error is not None}
    if data.rho is not None:
        if len(x) != 1 or len(cov) != 2:
            raise InputError("rho needs one predictor, xerr and yerr; otherwise give cov")
        cov[0, 1] = data.rho * errors[0] * errors[1]
    limit: Any = None
    if data.upper is not None or data.lower is not None:
        upper, lower = (
            0 if m is None else m.astype(data.y.dtype) for m in (data.upper, data.lower)
        )
        limit = upper - lower
    return Row(x, data.y, cov, limit, data.truncated)


def read_batch(data: Data, keys: tuple[str, ...] | None) -> Row:
    """``read_rows`` for NumPy arrays of shape (data sets, rows)."""
    if isinstance(data.x, np.ndarray):
        data = replace(data, x=(data.x,), xerr=(data.xerr,))
    return read_rows(data, keys)


def multipliers(data: Data) -> np.ndarray:
    """For such a batch, each row's count times its relative weight, which averages 1."""
    counts = 1.0 * (data.weights > 0) if data.counts is None else data.counts
    return np.nan_to_num(counts * data.weights / average(data.weights, counts))


def by_axis(data: Data, keys: tuple[str, ...] | None, of_x: Any, of_y: Any) -> list[Any]:
    """An entry, or None, for each x and then y."""
    return [*variables(of_x, keys or _keys(data.x), len(variables(data.x, keys))), of_y]


def variables(entry: Any, keys: tuple[str, ...] | None = None, count: int = 1) -> tuple[Any, ...]:
    """An entry for each variable, from a dict, a tuple, an (N, D) array or one for them all."""
    if isinstance(entry, Mapping):
        return tuple(entry.get(key) for key in keys or sorted(entry))
    if isinstance(entry, tuple | list):
        return tuple(entry)
    return tuple(entry.T) if np.ndim(entry) > 1 else (entry,) * count


def _keys(x: Any) -> tuple[str, ...] | None:
    return tuple(sorted(x)) if isinstance(x, Mapping) else None


def projected_errors(row: Row, slopes: Coordinates) -> tuple[Array | None, list[Any]]:
    """The variance nᵀCn of r = y − f(x), for n = (−∇f, 1), and the covariance of r with each x."""
    normal: list[Any] = [*(-b for b in slopes), 1.0]
    axes = range(len(normal))
    with_residual = [dot((row.error_cov(i, j) for j in axes), normal) for i in axes]
    if len(row.cov) < FEWEST_STACKED:
        return dot(with_residual, normal), with_residual[:-1]
    factors = [normal[i] * normal[j] * (1 + (i != j)) for i, j in row.cov]
    return inner(factors, [*row.cov.values()]), with_residual[:-1]


def average(values: Any, weights: Any) -> Any:
    """Along the last axis, which is kept; in NumPy or JAX."""
    total = weights.sum(-1, keepdims=True)
    return (values * weights).sum(-1, keepdims=True) / (total + (total == 0))


def serial_correlation(residuals: Any) -> Any:
    """Between each and the next; in NumPy or JAX."""
    return residuals[1:] @ residuals[:-1] / (residuals @ residuals)


def of_either(*deviances: Any) -> Array:
    """The deviance of the sum of some likelihoods."""
    least = jax.lax.stop_gradient(reduce(jnp.minimum, deviances))
    return least - 2 * log(reduce(add, (jnp.exp((least - each) / 2) for each in deviances)))


def add(left: Any, right: Any) -> Any:
    """A sum in which None is an exact 0, which the compiler may not assume of 0.0."""
    return right if left is None else left if right is None else left + right


def inner(left: Coordinates, right: Coordinates) -> Array:
    """``dot`` of scalars. Mapped over the rows, a long one becomes a matrix product."""
    return (
        dot(left, right) if len(left) < FEWEST_STACKED else jnp.asarray(left) @ jnp.asarray(right)
    )


def dot(left: Iterable[Any], right: Iterable[Any]) -> Any:
    result = None
    for a, b in zip(left, right, strict=True):
        result = add(result, None if a is None or b is None else a * b)
    return result
