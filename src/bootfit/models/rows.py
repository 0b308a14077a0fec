"""One row of a regression, and the variance that its errors give its residual."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from bootfit.core.data import Data
from bootfit.core.objective import Coordinates
from bootfit.errors import InputError


class Row(NamedTuple):
    """One row, in its mean's scaled units."""

    x: tuple[Array, ...]
    y: Array
    #: The upper triangle of the error covariance, y last. Entries known to be 0 are left out.
    cov: dict[tuple[int, int], Array]
    #: +1 for an upper limit, −1 for a lower one, 0 for a measurement; None if there are no limits.
    limit: Array | None

    def error_cov(self, i: int, j: int) -> Array | None:
        return self.cov.get((min(i, j), max(i, j)))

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
        cov = {(i, j): data.cov[:, i, j] for i in axes for j in axes[i:]}
    else:
        errors = [*variables(data.xerr, keys or _keys(data.x), len(x)), data.yerr]
        cov = {(k, k): error**2 for k, error in enumerate(errors) if error is not None}
    if data.rho is not None:
        if len(x) != 1 or len(cov) != 2:
            raise InputError("rho needs one predictor, xerr and yerr; otherwise give cov")
        cov[0, 1] = data.rho * errors[0] * errors[1]
    limit = None
    if data.upper is not None or data.lower is not None:
        upper, lower = (
            0 if m is None else m.astype(data.y.dtype) for m in (data.upper, data.lower)
        )
        limit = jnp.asarray(upper - lower)
    return Row(x, data.y, cov, limit)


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
    normal = [*(-b for b in slopes), 1.0]
    axes = range(len(normal))
    with_residual = [dot((row.error_cov(i, j) for j in axes), normal) for i in axes]
    return dot(with_residual, normal), with_residual[:-1]


def add(left: Any, right: Any) -> Any:
    """A sum in which None is an exact 0, which the compiler may not assume of 0.0."""
    return right if left is None else left if right is None else left + right


def dot(left: Iterable[Any], right: Iterable[Any]) -> Any:
    result = None
    for a, b in zip(left, right, strict=True):
        result = add(result, None if a is None or b is None else a * b)
    return result
