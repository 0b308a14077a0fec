"""The pure interface: solves that can be compiled, batched and differentiated."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bootfit.core import leverage, uncertainty
from bootfit.core.data import Data, Sample, Tree, as_rows, choose, make_finite, unequally_weighted
from bootfit.core.optimum import describe, prepare
from bootfit.core.problem import STATIC, Model, Problem
from bootfit.core.resample import Design, check_method, draw
from bootfit.core.search import POLISHED, Effort, search
from bootfit.core.solvers import StockSolver
from bootfit.core.status import Status, first_failure
from bootfit.core.sums import expand_densely, objective
from bootfit.errors import InputError

#: Rows × replicates solved together.
CHUNK_POINTS = 2**16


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
        return _solve(model.bind(data), data, solver)


def covariance(model: Model, data: Data, solution: Solution) -> Array:
    """The covariance of ``solution``'s parameters, in the order of ``solution.names``.

    It takes the errors as given. With unequal ``weights`` it is the HC3 sandwich.
    """
    with arithmetic():
        return _covariance(model.bind(data), data, solution)


def bootstrap(
    key: Array, model: Model, data: Data, solution: Solution, n: int = 1000, method: str = "pairs"
) -> Solution:
    """Solve ``n`` resamples of ``data``, starting from its ``solution``.

    Returns a ``Solution`` with a leading axis of length ``n``. Replicate i depends only on
    ``key`` and i. ``method`` is ``"pairs"``, ``"residual"``, ``"wild"`` or ``"parametric"``.
    """
    upper, lower = (None if _marks_nothing(mask) else mask for mask in (data.upper, data.lower))
    check_method(method, replace(data, upper=upper, lower=lower))
    if method != "pairs" and data.counts is not None:
        raise InputError(f'the {method} bootstrap needs counts written out as rows; or use "pairs"')
    with arithmetic():
        return _bootstrap(key, model.bind(data), data, solution, n, method)


def deviance(model: Model, data: Data, params: dict[str, Array]) -> Array:
    """−2 log L, less constants, at any ``params``: for samplers and other optimisers.

    A marginal likelihood with x errors also takes the distribution of the true x, as
    ``x_mean`` and ``x_width`` (or the matrix ``x_cov``).
    """
    with arithmetic():
        problem, sample = prepare(model.bind(data), data)
        value = objective(problem, problem.all_coordinates(params), sample)
        return jnp.where(problem.status == Status.OK, value + problem.offset(sample), jnp.nan)


@partial(jax.jit, static_argnums=2)
def _solve(model: Model, data: Data, solver: StockSolver | None) -> Solution:
    problem, sample = prepare(model, data)
    cold = jnp.full_like(problem.lower, jnp.nan)
    return _differentiable(problem, sample, cold, Effort(goal=POLISHED), solver)


@jax.jit
def _covariance(model: Model, data: Data, solution: Solution) -> Array:
    problem, sample, theta = _cut_unless(solution.ok, (*prepare(model, data), solution.theta))
    at = expand_densely(problem, theta, sample, gauss_newton=problem.gauss_newton_errors)
    n, in_mean = sample.weights.sum(), jnp.arange(len(theta)) < problem.n_mean
    inner, _ = uncertainty.coordinate_covariance(
        problem, theta, at, problem.dispersion(at.value, n)
    )
    shrinkage = n / (n - jnp.sum(problem.free & in_mean))
    factors = jnp.sqrt(jnp.where(in_mean & problem.scatter_is_all_noise, shrinkage, 1))
    inner *= jnp.outer(factors, factors)
    if data.weights is not None:
        clean = _cut_unless(solution.ok, make_finite(as_rows(data))[0])
        robust = leverage.sandwich(problem, theta, sample, clean.counts)
        inner = jnp.where(unequally_weighted(clean), robust, inner)
    cov = uncertainty.parameter_covariance(problem, theta, at, inner)
    return jnp.where(solution.ok, cov, jnp.nan)


@partial(jax.jit, static_argnums=(4, 5))
def _bootstrap(
    key: Array, model: Model, data: Data, solution: Solution, n: int, method: str
) -> Solution:
    problem, sample, theta = _cut_unless(solution.ok, (*prepare(model, data), solution.theta))
    clean = _cut_unless(solution.ok, make_finite(as_rows(data))[0])
    # Weights may or may not be inverse variances, so they leave open what noise to draw.
    unknown_noise = unequally_weighted(clean) & (method in ("residual", "parametric"))
    problem = problem.failing_with(first_failure((unknown_noise, Status.BAD_INPUT)))
    problem = problem.failing_with(solution.status)
    used = sample.weights > 0
    design = Design(
        used.sum(),
        jnp.maximum(jnp.cumsum(used) - 1, 0),
        counts=None if data.counts is None else clean.counts,
        method=method,
        relative=data.weights is not None,
    )
    if method == "parametric":
        dispersion = problem.dispersion(objective(problem, theta, sample), sample.weights.sum())
        design = replace(design, residuals=jnp.sqrt(dispersion))
    elif method != "pairs":
        hat = leverage.hat(problem, theta, sample, clean.counts)
        design = replace(design, residuals=leverage.restored_residuals(hat, sample.weights, method))
    words = jax.random.bits(key, (2,), jnp.uint32)
    rivals = problem.may_have_rivals(*lax.stop_gradient((theta, sample)))
    effort = Effort(thorough=rivals)

    def replicate(number: Array) -> Solution:
        resampled = draw(words, number, design, problem, theta, sample).applied_to(sample)
        return _differentiable(problem, resampled, theta, effort, None)

    # Equal chunks, because a remainder would be compiled separately.
    chunks = -(-n // max(CHUNK_POINTS // len(used), 1))
    numbers = jnp.arange(chunks * -(-n // chunks)).reshape(chunks, -1)
    solved = lax.map(jax.vmap(replicate), numbers)
    return jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:])[:n], solved)


def _differentiable(
    problem: Problem, sample: Sample, warm: Array, effort: Effort, solver: StockSolver | None
) -> Solution:
    constant = lax.stop_gradient((problem, sample, warm, effort))
    found = describe(*constant[:2], search(*constant, solver))
    ok = found.status == Status.OK
    problem, sample = _cut_unless(ok, (problem, sample))
    held = ~problem.free | uncertainty.on_bound(problem, found.theta)
    bound = jnp.where(found.theta <= problem.lower, problem.lower, problem.upper)

    def stationarity(theta: Array) -> Array:
        gradient = jax.grad(objective, 1)(problem, theta, sample)
        return jnp.where(held, theta - jnp.where(held, bound, 0), gradient)

    theta = lax.custom_root(stationarity, found.theta, _at_root, _solve_linear)
    params = jnp.where(ok, problem.params(theta), jnp.nan)
    value = objective(problem, theta, sample) + problem.offset(sample)
    return Solution(
        params=dict(zip(problem.names, params, strict=True)),
        deviance=jnp.where(ok, value, jnp.nan),
        status=found.status,
        flags=jnp.where(ok, found.flags, 0),
        theta=jnp.where(ok, theta, found.theta),
        names=problem.names,
    )


def _at_root(function: Callable[[Array], Array], root: Array) -> Array:
    """``root`` itself, written as a Newton step of length 0 that has the right derivative.

    Reverse mode through ``lax.scan`` discards ``custom_root``'s rule once it has been used, so
    a second derivative would otherwise see a constant here.
    """
    value, slopes = function(root), lax.stop_gradient(jax.jacfwd(function)(root))
    return root - jnp.linalg.solve(slopes, value - lax.stop_gradient(value))


def _solve_linear(apply: Callable[[Array], Array], right: Array) -> Array:
    return jnp.linalg.solve(jax.jacfwd(apply)(jnp.zeros_like(right)), right)


def _marks_nothing(mask: Any) -> bool:
    return not isinstance(mask, jax.core.Tracer) and not np.any(mask)


def _cut_unless(ok: Array, inputs: Tree) -> Tree:
    """Block derivatives of a failed solve by selection, which unlike 0 × NaN leaves no NaN."""
    return choose(ok, inputs, lax.stop_gradient(inputs))
