"""The pure interface: solves that can be compiled, batched and differentiated."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax

from bootfit.core import uncertainty
from bootfit.core.data import Data, Sample, Tree, choose
from bootfit.core.optimum import describe, prepare
from bootfit.core.problem import STATIC, Model, Problem
from bootfit.core.resample import METHODS, Design, draw
from bootfit.core.search import POLISHED, Effort, search
from bootfit.core.solvers import StockSolver
from bootfit.core.status import Status
from bootfit.core.sums import expand_densely, objective

#: Rows × replicates solved together.
CHUNK_POINTS = 2**16


@contextmanager
def arithmetic() -> Iterator[None]:
    """The settings that the core assumes; a GPU would round float32 products to 10 bits."""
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
    """The covariance of ``solution``'s parameters, in the order of ``solution.names``."""
    with arithmetic():
        return _covariance(model.bind(data), data, solution)


def bootstrap(
    key: Array, model: Model, data: Data, solution: Solution, n: int = 1000, method: str = "pairs"
) -> Solution:
    """Solve ``n`` resamples of ``data``, starting from its ``solution``.

    Returns a ``Solution`` with a leading axis of length ``n``. Replicate i depends only on
    ``key`` and i. ``method`` is ``"pairs"``, ``"residual"``, ``"wild"`` or ``"parametric"``.
    """
    if method not in METHODS:
        raise ValueError(f"method must be one of {', '.join(METHODS)}; got {method!r}")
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
    dispersion = problem.dispersion(at.value, sample.weights.sum())
    inner, _ = uncertainty.coordinate_covariance(problem, theta, at, dispersion)
    cov = uncertainty.parameter_covariance(problem, theta, at, inner)
    return jnp.where(solution.ok, cov, jnp.nan)


@partial(jax.jit, static_argnums=(4, 5))
def _bootstrap(
    key: Array, model: Model, data: Data, solution: Solution, n: int, method: str
) -> Solution:
    problem, sample, theta = _cut_unless(solution.ok, (*prepare(model, data), solution.theta))
    problem = problem.failing_with(solution.status)
    used = sample.weights > 0
    design = Design(used.sum(), jnp.maximum(jnp.cumsum(used) - 1, 0), method=method)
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


def _cut_unless(ok: Array, inputs: Tree) -> Tree:
    """Block derivatives of a failed solve by selection, which unlike 0 × NaN leaves no NaN."""
    return choose(ok, inputs, lax.stop_gradient(inputs))
