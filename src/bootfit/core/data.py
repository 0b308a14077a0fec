"""The measurements that a model is fitted to, and their preparation for the solver."""

from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array

Tree = TypeVar("Tree")


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Data:
    """One data set. Rows run along the first axis, and a scalar stands for every row.

    Attributes
    ----------
    x, xerr
        Shape (N,). For several variables: a dict or tuple of (N,) arrays, or shape (N, D).
    y, yerr
        Shape (N,). A surface takes ``x=(x, y)`` and ``y=z``.
    rho
        Correlation of each row's x and y errors, for a line.
    cov
        Error covariance of shape (N, D+1, D+1), y last, in place of xerr, yerr and rho.
    weights
        Each multiplies its row's term. A row of weight 0 may hold anything, NaN too.
    upper, lower
        Boolean masks of the rows whose y is a limit.
    rows
        Any pytree with rows on its first axis, for ``models.Likelihood``.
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


class Sample(NamedTuple):
    """Rows in a problem's own coordinates. The objective is Σ weights × deviance(row)."""

    rows: Any
    weights: Array


def choose(condition: Array, chosen: Tree, otherwise: Tree) -> Tree:
    """``jnp.where`` over whole pytrees."""
    return jax.tree.map(partial(jnp.where, condition), chosen, otherwise)


def float_type(data: Data) -> Any:
    """The dtype to work in: the widest among the data's floats, and at least float32."""
    floats = [a for a in jax.tree.leaves(data) if jnp.issubdtype(jnp.result_type(a), jnp.floating)]
    return jnp.result_type(jnp.float32, *floats) if floats else jnp.result_type(float)


def as_rows(data: Data) -> Data:
    """Give every entry a row axis and one floating dtype, and fill in unit weights."""
    data = jax.tree.map(jnp.asarray, data)
    n = len(jax.tree.leaves((data.y, data.rows))[0])
    dtype = float_type(data)

    def spread(leaf: Array) -> Array:
        if leaf.ndim and len(leaf) not in (1, n):
            raise ValueError(f"Data holds an array of {len(leaf)} rows beside one of {n}")
        return jnp.broadcast_to(leaf, (n, *leaf.shape[1:]))

    weights = jnp.ones(n, dtype) if data.weights is None else data.weights
    cov = data.cov[None] if data.cov is not None and data.cov.ndim == 2 else data.cov
    data = jax.tree.map(spread, replace(data, weights=weights, cov=cov))
    numbers = replace(data, upper=None, lower=None, rows=None)
    upper, lower = jax.tree.map(lambda mask: mask.astype(bool), (data.upper, data.lower))
    numbers = jax.tree.map(lambda leaf: leaf.astype(dtype), numbers)
    return replace(numbers, upper=upper, lower=lower, rows=data.rows)


def make_finite(data: Data) -> tuple[Data, Array]:
    """Overwrite unsound rows, and those of weight 0, with a sound one: 0 × NaN is NaN.

    Also returns whether any row that had weight was unsound.
    """
    limits = jax.tree.leaves((data.upper, data.lower))
    if limits and data.yerr is not None:
        blank = reduce(jnp.logical_or, limits) & jnp.isnan(data.yerr)
        data = replace(data, yerr=jnp.where(blank, 0, data.yerr))

    checks = [jnp.isfinite(leaf) for leaf in jax.tree.leaves(data)]
    checks += [leaf >= 0 for leaf in jax.tree.leaves((data.xerr, data.yerr, data.weights))]
    checks += [abs(leaf) <= 1 for leaf in jax.tree.leaves(data.rho)]
    sound = reduce(jnp.logical_and, [check.reshape(len(check), -1).all(1) for check in checks])
    used = sound & (data.weights > 0)
    stand_in = jnp.argmax(used)

    def overwrite(leaf: Array) -> Array:
        filler = jnp.where(used[stand_in], leaf[stand_in], jnp.ones((), leaf.dtype))
        return jnp.where(used.reshape(-1, *[1] * (leaf.ndim - 1)), leaf, filler)

    cleaned = jax.tree.map(overwrite, replace(data, weights=None))
    bad = jnp.any(~sound & (data.weights != 0))
    return replace(cleaned, weights=jnp.where(used, data.weights, 0)), bad
