"""The pure interface: solves that can be compiled, batched and differentiated."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bootfit.core import compiler, leverage, threads, uncertainty
from bootfit.core.blocks import memory
from bootfit.core.data import Data, Sample, as_rows, make_finite, unequally_weighted
from bootfit.core.implicit import cut_unless, following
from bootfit.core.lanes import Lanes
from bootfit.core.objective import STATIC, Model, Objective
from bootfit.core.optimum import Optimum, describe, prepare
from bootfit.core.refine import solve_replicates
from bootfit.core.resample import OF_ROWS, Design, default_method, draw
from bootfit.core.search import Minimum
from bootfit.core.settling import Moved, settled_minimum
from bootfit.core.solvers import StockSolver
from bootfit.core.status import Status, first_failure
from bootfit.core.sums import expand_densely, total_deviance, value_from
from bootfit.core.taylor import expand_rows, pays
from bootfit.errors import InputError

#: Rows × replicates solved together.
CHUNK_POINTS = 2**16
YCOV_ALONE = "ycov holds all the errors in y; to add independent ones, add np.diag(yerr**2) to it"


_first_process = cache(os.getpid)


@contextmanager
def arithmetic() -> Iterator[None]:
    """The settings that the core assumes; a GPU would round float32 products to 10 bits."""
    if _first_process() != os.getpid():
        raise RuntimeError(
            "this process was forked after a fit, and JAX would hang in it; start workers with "
            'multiprocessing.get_context("spawn"), or fit all the data sets in one batch'
        )
    with (
        jax.default_matmul_precision("highest"),
        jax.numpy_rank_promotion("allow"),
        jax.numpy_dtype_promotion("standard"),
    ):
        yield


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Solution:
    """The result of a solve. Parameters and deviance are NaN unless ``status`` is 0.

    Attributes
    ----------
    params
        Parameter values by name.
    deviance
        −2 log L less constants.
    status, flags
        Integers: see ``Status`` and ``Flag``.
    theta
        The solver's own coordinates, for ``covariance`` and ``bootstrap``.
    names
        The order of the parameters in a covariance matrix; ``jit`` sorts the keys of ``params``.
    """

    params: dict[str, Array]
    deviance: Array
    status: Array
    flags: Array
    theta: Array
    names: tuple[str, ...] = field(metadata=STATIC)

    @property
    def ok(self) -> Array:
        return self.status == Status.OK


def solve(model: Model, data: Data, *, solver: StockSolver | None = None) -> Solution:
    """Fit ``model`` to ``data``.

    Derivatives of any order come from the implicit function theorem. Those of a failed solve
    are 0, so it does not disturb the rest of a batch.
    """
    with arithmetic():
        return _solve(_bound(model, data), data, solver)


def covariance(model: Model, data: Data, solution: Solution) -> Array:
    """The covariance of ``solution``'s parameters, in the order of ``solution.names``.

    It takes the errors as given. With unequal ``weights`` it is the HC3 sandwich.
    """
    with arithmetic():
        return _covariance(_bound(model, data), data, solution)


def bootstrap(
    key: Array,
    model: Model,
    data: Data,
    solution: Solution,
    n: int = 1000,
    method: str | None = None,
) -> Solution:
    """Solve ``n`` resamples of ``data``, starting from its ``solution``.

    Returns a ``Solution`` with a leading axis of length ``n``. Replicate i depends only on
    ``key`` and i. ``method`` is as for ``Fit.bootstrap``.
    """
    method = method or default_method(data)
    upper, lower = (None if _marks_nothing(mask) else mask for mask in (data.upper, data.lower))
    model.check_resampling(method, replace(data, upper=upper, lower=lower))
    if method != "pairs" and data.counts is not None:
        raise InputError(f'the {method} bootstrap needs counts written out as rows; or use "pairs"')
    with arithmetic():
        inputs = jax.random.bits(key, (2,), jnp.uint32), _bound(model, data), data, solution
        staged = any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(inputs))
        if staged or not compiler.for_cpu():
            return _bootstrap(0, *inputs, n=n, method=method, staged=True)
        return _bootstrap_on_every_core(inputs, n, method)


def deviance(model: Model, data: Data, params: dict[str, Array]) -> Array:
    """−2 log L, less constants, at any ``params``: for samplers and other optimisers.

    The default line or plane gives its marginal likelihood. With x errors, that also takes the
    distribution of the true x, as ``x_mean`` and ``x_width`` (or the matrix ``x_cov``).
    """
    with arithmetic():
        objective, sample = prepare(_bound(model.as_likelihood(), data), data)
        theta = objective.all_coordinates(params)
        objective, sample = objective.with_errors_at(theta, sample)
        value = value_from(objective, sample, theta, theta)
        return jnp.where(objective.status == Status.OK, value + objective.offset(sample), jnp.nan)


def _bound(model: Model, data: Data) -> Model:
    if data.ycov is not None and data.yerr is not None:
        raise InputError(YCOV_ALONE)
    return model.bind(data)


@partial(jax.jit, static_argnums=2)
def _solve(model: Model, data: Data, solver: StockSolver | None) -> Solution:
    objective, sample = prepare(model, data)
    found, moved = settled_minimum(*lax.stop_gradient((objective, sample)), solver)
    return _differentiable(objective, sample, found, moved)


def _at_solution(model: Model, data: Data, solution: Solution) -> tuple[Objective, Sample, Array]:
    objective, sample, theta = cut_unless(solution.ok, (*prepare(model, data), solution.theta))
    return *objective.with_errors_at(theta, sample), theta


@jax.jit
def _covariance(model: Model, data: Data, solution: Solution) -> Array:
    objective, sample, theta = _at_solution(model, data, solution)
    objective = objective.fully_differentiable()
    at = expand_densely(objective, theta, sample, gauss_newton=objective.form.least_squares)
    n, in_mean = sample.weights.sum(), jnp.arange(len(theta)) < objective.n_mean
    inner, _ = uncertainty.coordinate_covariance(
        objective, theta, sample, at, objective.dispersion(at.value, n)
    )
    errors = [
        jnp.any(error > 0) for error in jax.tree.leaves((data.xerr, data.yerr, data.cov, data.ycov))
    ]
    if objective.form.has_scatter:
        # A scatter with no errors beside it is least squares' noise, on N − P degrees of freedom.
        alone = objective.free[objective.n_mean] & ~jnp.any(jnp.array(errors, bool))
        shrinkage = 1 + jnp.sum(objective.free & in_mean) / objective.dof(n)
        factors = jnp.sqrt(jnp.where(in_mean & alone, shrinkage, 1))
        inner *= jnp.outer(factors, factors)
    if data.weights is not None and data.ycov is None:
        clean = cut_unless(solution.ok, make_finite(as_rows(data))[0])
        robust = leverage.sandwich(objective, theta, sample, clean.counts)
        inner = jnp.where(unequally_weighted(clean), robust, inner)
    cov = uncertainty.parameter_covariance(objective, theta, at, inner)
    return jnp.where(solution.ok, cov, jnp.nan)


def _bootstrap_on_every_core(inputs: tuple[Any, ...], n: int, method: str) -> Solution:
    """Outside the caller's own program, ours can have its compiler options and threads."""
    _, model, data, _ = inputs
    rows = len(jax.tree.leaves((data.y, data.rows))[0])
    each = -(-n // min(threads.cores(), -(-n * rows // CHUNK_POINTS)))
    calls = [(np.int32(first), *inputs) for first in range(0, n, each)]
    with compiler.tracing_for("cpu"):
        traced = _bootstrap.trace(*calls[0], n=each, method=method, staged=False)
    program = traced.lower().compile(compiler.known(compiler.cpu_groups(model.takes_function)))
    parts = threads.side_by_side(program, traced.jaxpr, calls)
    return jax.tree.map(lambda *leaves: jnp.concatenate(leaves)[:n], *parts)


@partial(jax.jit, static_argnames=("n", "method", "staged"))
def _bootstrap(
    first: Any,
    words: Array,
    model: Model,
    data: Data,
    solution: Solution,
    n: int,
    method: str,
    staged: bool,
) -> Solution:
    """Replicates from number ``first`` on. Only ``staged`` ones can be differentiated."""
    objective, sample, theta = _at_solution(model, data, solution)
    clean = cut_unless(solution.ok, make_finite(as_rows(data))[0])
    # Weights may or may not be inverse variances, so they leave open what noise to draw.
    unknown_noise = unequally_weighted(clean) & (method in ("residual", "parametric"))
    objective = objective.failing_with(first_failure((unknown_noise, Status.BAD_INPUT)))
    objective = objective.failing_with(solution.status)
    used, source = sample.weights > 0, objective.fully_differentiable()
    design = Design(
        used.sum(),
        jnp.maximum(jnp.cumsum(used) - 1, 0),
        counts=None if data.counts is None else clean.counts,
        method=method,
        relative=data.weights is not None,
    )
    if method == "parametric":
        dispersion = objective.dispersion(
            total_deviance(objective, theta, sample), sample.weights.sum()
        )
        design = replace(design, residuals=jnp.sqrt(dispersion))
    elif method == "block":
        length = memory(*lax.stop_gradient((objective, theta, sample, clean.counts))).block_length
        design = replace(design, block_length=length)
    elif method != "pairs":
        hat = leverage.hat(source, theta, sample, clean.counts)
        design = replace(design, residuals=leverage.restored_residuals(hat, sample.weights, method))
    rivals = objective.may_have_rivals(*lax.stop_gradient((theta, sample)))
    known = lax.stop_gradient((objective, sample, theta))
    errors = _standard_errors(*known)
    taylor = None
    if method in OF_ROWS and pays(objective, len(used)):
        taylor = expand_rows(*known, errors)

    def chunk(numbers: Array) -> Solution:
        changes = jax.vmap(lambda i: draw(words, i, design, source, theta, sample))(numbers)
        samples = changes.applied_to(sample)
        lanes = Lanes(len(numbers), None, changes.axes(sample, None))
        still = lax.stop_gradient((objective, samples, theta))
        found = solve_replicates(*still, errors, taylor, rivals, lanes)
        finish = _differentiable if staged else _plain
        return jax.vmap(finish, (None, lanes.sample_axes, 0))(objective, samples, found)

    # Equal chunks, because a remainder would be compiled separately.
    chunks = -(-n // max(CHUNK_POINTS // len(used), 1))
    numbers = first + jnp.arange(chunks * -(-n // chunks)).reshape(chunks, -1)
    solved = lax.map(chunk, numbers)
    return jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:])[:n], solved)


def _standard_errors(objective: Objective, sample: Sample, theta: Array) -> Array:
    """Roughly, as a scale for the replicates' steps."""
    at = expand_densely(objective, theta, sample, gauss_newton=objective.form.gauss_newton_search)
    dispersion = objective.dispersion(at.value, sample.weights.sum())
    inner, _ = uncertainty.coordinate_covariance(objective, theta, sample, at, dispersion)
    return jnp.sqrt(abs(jnp.diag(inner)))


def _differentiable(
    objective: Objective, sample: Sample, minimum: Minimum, moved: Moved | None = None
) -> Solution:
    moved = moved or Moved(sample)
    found = describe(*lax.stop_gradient((objective, moved.sample)), minimum)
    ok = found.status == Status.OK
    objective, sample = cut_unless(ok, (objective, sample))
    objective = objective.with_error_laws(moved.verdict, sample)
    theta = following(objective, sample, found.theta)
    params = objective.params(theta)
    objective, sample = objective.with_errors_at(theta, sample)
    value = objective.user_deviance(theta, sample, value_from(objective, sample, theta, theta))
    theta = jnp.where(ok, theta, found.theta)
    return _solution(objective, found._replace(theta=theta, params=params, deviance=value))


def _plain(objective: Objective, sample: Sample, minimum: Minimum) -> Solution:
    return _solution(objective, describe(objective, sample, minimum))


def _solution(objective: Objective, found: Optimum) -> Solution:
    ok = found.status == Status.OK
    return Solution(
        params=objective.parameters.named(jnp.where(ok, found.params, jnp.nan)),
        deviance=jnp.where(ok, found.deviance, jnp.nan),
        status=found.status,
        flags=jnp.where(ok, found.flags, 0),
        theta=found.theta,
        names=objective.parameters.labels,
    )


def _marks_nothing(mask: Any) -> bool:
    return not isinstance(mask, jax.core.Tracer) and not np.any(mask)
