"""The measurements that a model is fitted to, and their preparation for the solver."""

from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from bootfit.errors import InputError


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Data:
    """One data set. Rows run along the first axis, and a scalar stands for every row.

    Attributes
    ----------
    x, xerr
        Shape (N,). For several variables: a dict or tuple of (N,) arrays, or shape (N, D).
    y, yerr
        Shape (N,). A surface takes ``x=(x, y)`` and ``y=z``. Any error may be a ``Relative``.
    rho
        Correlation of each row's x and y errors, for a line.
    cov
        Error covariance of shape (N, D+1, D+1), y last, in place of xerr, yerr and rho.
    weights
        Relative: their scale changes nothing. A row of weight 0 may hold anything, NaN too.
    upper, lower
        Boolean masks of the rows whose y is a limit.
    rows
        Any pytree with rows on its first axis, for ``models.Likelihood``.
    counts
        How many times each row was observed.
    ycov
        Shape (N, N): the covariance between the rows' y, in place of yerr.
    truncated
        ``(low, high)``: rows with y outside never entered the sample. None is an open end.
    xshare, yshare
        The parts of xerr and yerr that are shares of the values; a ``Relative`` sets them.
    grid
        For a function of the whole array: all of x, where the rows hold only a part of it.
    """

    x: Any = None
    y: Any = None
    xerr: Any = None
    yerr: Any = None
    rho: Any = None
    cov: Any = None
    weights: Any = None
    upper: Any = None
    lower: Any = None
    rows: Any = None
    counts: Any = None
    grid: Any = None
    ycov: Any = None
    truncated: Any = None
    xshare: Any = None
    yshare: Any = None

    @property
    def has_x_errors(self) -> bool:
        return bool(jax.tree.leaves((self.xerr, self.cov)))

    @property
    def is_censored(self) -> bool:
        return bool(jax.tree.leaves((self.upper, self.lower, self.truncated)))


class Relative(NamedTuple):
    """An error of √(floor² + (share × true value)²)."""

    share: Any
    floor: Any = 0.0


class Modes(NamedTuple):
    """Combinations of correlated rows that are independent, with a determinant of 1."""

    #: Shape (N, N), with a mode in each row.
    basis: Any
    variances: Any
    #: 1 for a mode of the rows in use, and otherwise 0.
    weights: Any


class Grid(NamedTuple):
    #: Laid out like ``Data.x``, in the order given, with the rows that were left out.
    x: Any
    #: Each row's place in it.
    places: Any


class Sample(NamedTuple):
    """Rows in an objective's own coordinates. The objective is Σ weights × deviance(row)."""

    rows: Any
    weights: Array
    #: The centres of the priors, which are measurements too.
    centres: Array | None = None


def choose[Tree](condition: Array, chosen: Tree, otherwise: Tree) -> Tree:
    """``jnp.where`` over whole pytrees."""
    return jax.tree.map(partial(jnp.where, condition), chosen, otherwise)


def cast[Tree](tree: Tree, dtype: Any) -> Tree:
    """The tree with its floats in ``dtype``."""

    def of_leaf(leaf: Array) -> Array:
        return leaf.astype(dtype) if jnp.issubdtype(leaf.dtype, jnp.floating) else leaf

    return jax.tree.map(of_leaf, tree)


def float_type(data: Data) -> Any:
    """The dtype to work in: the widest among the data's floats, and at least float32."""
    floats = [a for a in jax.tree.leaves(data) if jnp.issubdtype(jnp.result_type(a), jnp.floating)]
    return jnp.result_type(jnp.float32, *floats) if floats else jnp.result_type(float)


def with_shares(data: Data) -> Data:
    """Each ``Relative`` error as the error at the observed value, and its share."""

    def split(error: Any, values: Any) -> tuple[Any, ...]:
        if isinstance(error, Relative):
            errors = jax.tree.map(
                lambda v: jnp.hypot(error.floor, error.share * jnp.asarray(v)), values
            )
            return errors, jax.tree.map(lambda e: error.share + 0 * e, errors)
        if isinstance(error, dict):
            pairs = {key: split(entry, values[key]) for key, entry in error.items()}
            return tuple({key: pair[k] for key, pair in pairs.items()} for k in (0, 1))
        if isinstance(error, tuple):
            if len(error) != len(values):
                raise InputError(f"x has {len(values)} variables, but xerr has {len(error)}")
            return tuple(zip(*map(split, error, values, strict=True), strict=True))
        return error, None

    entries = jax.tree.leaves((data.xerr, data.yerr), lambda entry: isinstance(entry, Relative))
    if not any(isinstance(entry, Relative) for entry in entries):
        return data
    (xerr, xshare), (yerr, yshare) = split(data.xerr, data.x), split(data.yerr, data.y)
    return replace(data, xerr=xerr, yerr=yerr, xshare=xshare, yshare=yshare)


def as_rows(data: Data) -> Data:
    """Give every entry a row axis and one floating dtype, and fill in unit weights."""
    data = jax.tree.map(jnp.asarray, with_shares(data))
    if data.ycov is not None and data.yerr is None:
        data = replace(data, yerr=jnp.sqrt(jnp.diag(data.ycov)))
    whole, data = _set_aside(data)
    n = len(jax.tree.leaves((data.y, data.rows))[0])
    dtype = float_type(replace(data, **whole))

    def spread(leaf: Array) -> Array:
        if leaf.ndim and len(leaf) not in (1, n):
            raise InputError(f"Data holds an array of {len(leaf)} rows beside one of {n}")
        return jnp.broadcast_to(leaf, (n, *leaf.shape[1:]))

    weights = jnp.ones(n, dtype) if data.weights is None else data.weights
    cov = data.cov[None] if data.cov is not None and data.cov.ndim == 2 else data.cov
    data = jax.tree.map(spread, replace(data, weights=weights, cov=cov))
    numbers = replace(data, upper=None, lower=None, rows=None)
    upper, lower = jax.tree.map(lambda mask: mask.astype(bool), (data.upper, data.lower))
    numbers = jax.tree.map(lambda leaf: leaf.astype(dtype), numbers)
    return replace(numbers, upper=upper, lower=lower, rows=data.rows, **cast(whole, dtype))


def _set_aside(data: Data) -> tuple[dict[str, Any], Data]:
    """The entries that do not go row by row, and the rest."""
    return {"grid": data.grid, "ycov": data.ycov}, replace(data, grid=None, ycov=None)


def make_finite(data: Data) -> tuple[Data, Array]:
    """Overwrite unsound rows, and those of weight 0, with a sound one: 0 × NaN is NaN.

    The weights come back as each row's multiplier: its count times its relative weight, which
    averages 1. Also returns whether any row that had weight was unsound.
    """
    whole, data = _set_aside(data)
    counts = jnp.ones_like(data.weights) if data.counts is None else data.counts
    wanted = (data.weights != 0) & (counts != 0)
    data = _fill_errors_of_limits(data, jnp.where(wanted, counts, 0))
    sound = reduce(jnp.logical_and, [c.reshape(len(c), -1).all(1) for c in _checks(data)])
    used = sound & wanted
    stand_in = jnp.argmax(used)

    def overwrite(leaf: Array) -> Array:
        filler = jnp.where(used[stand_in], leaf[stand_in], jnp.ones((), leaf.dtype))
        return jnp.where(used.reshape(-1, *[1] * (leaf.ndim - 1)), leaf, filler)

    cleaned = jax.tree.map(overwrite, replace(data, weights=None, counts=None))
    relative, counts = jnp.where(used, data.weights, 0), jnp.where(used, counts, 0)
    weights = counts * _ratio(relative, jax.lax.stop_gradient(relative.max()))
    weights *= _ratio(counts.sum(), weights.sum())
    return replace(cleaned, weights=weights, counts=counts, **whole), jnp.any(wanted & ~sound)


def unequally_weighted(data: Data) -> Array:
    """Whether the relative weights differ, in data from ``make_finite``."""
    return jnp.any(abs(data.weights - data.counts) > 1e-5 * data.counts)


def _ratio(above: Array, below: Array) -> Array:
    return above / jnp.where(below > 0, below, 1)


def _checks(data: Data) -> list[Array]:
    checks = [jnp.isfinite(leaf) for leaf in jax.tree.leaves(replace(data, truncated=None))]
    low, high = data.truncated or (None, None)
    checks += [
        a <= b for a, b in ((low, data.y), (data.y, high)) if a is not None and b is not None
    ]
    sizes = (data.xerr, data.yerr, data.xshare, data.yshare, data.weights, data.counts)
    checks += [leaf >= 0 for leaf in jax.tree.leaves(sizes)]
    checks += [abs(leaf) <= 1 for leaf in jax.tree.leaves(data.rho)]
    if data.upper is not None and data.lower is not None:
        checks.append(~(data.upper & data.lower))
    if data.cov is not None:
        checks.append(is_covariance(jax.lax.stop_gradient(data.cov)))
    return checks


def is_covariance(matrices: Any) -> Any:
    """Whether each matrix is symmetric with no negative eigenvalue, in NumPy or JAX."""
    xp = matrices.__array_namespace__()
    matrices = xp.where(xp.isfinite(matrices), matrices, 0.0)
    variances = xp.diagonal(matrices, axis1=-2, axis2=-1)
    sd = xp.sqrt(xp.where(variances == 0, 1, abs(variances)))
    scaled = matrices / sd[..., :, None] / sd[..., None, :]
    symmetric = xp.all(abs(scaled - xp.swapaxes(scaled, -1, -2)) < 1e-6, (-1, -2))
    return symmetric & (xp.linalg.eigvalsh(scaled)[..., 0] > -1e-6)


def _fill_errors_of_limits(data: Data, counts: Array) -> Data:
    """A limit with a blank error is taken to be as precise as the median measured row."""
    limits = jax.tree.leaves((data.upper, data.lower))
    if not limits:
        return data
    limit = reduce(jnp.logical_or, limits)

    def fill(errors: Array) -> Array:
        median = _median(errors, jnp.where(limit | ~jnp.isfinite(errors), 0, counts))
        return jnp.where(limit & jnp.isnan(errors), median, errors)

    xerr, yerr = jax.tree.map(fill, (data.xerr, data.yerr))
    rho = jax.tree.map(lambda rho: jnp.where(limit & jnp.isnan(rho), 0, rho), data.rho)
    cov = data.cov
    if cov is not None:
        variances = jax.vmap(fill, 1, 1)(jnp.diagonal(cov, axis1=1, axis2=2))
        cov = jnp.where(limit[:, None, None] & jnp.isnan(cov), jax.vmap(jnp.diag)(variances), cov)
    return replace(data, xerr=xerr, yerr=yerr, rho=rho, cov=cov)


def _median(values: Array, counts: Array) -> Array:
    values = jnp.where(counts > 0, values, 0)
    order = jnp.argsort(values)
    passed, half = jnp.cumsum(counts[order]), counts.sum() / 2
    return (
        values[order[jnp.argmax(passed >= half)]] + values[order[jnp.argmax(passed > half)]]
    ) / 2
