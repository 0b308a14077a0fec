"""jaxopt's loop, which runs our Newton method, and its stock solvers.

No other file imports jaxopt. That takes half a second, so this is imported only for tracing.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from bootfit.core.data import Sample
from bootfit.core.objective import Objective
from bootfit.core.solvers import StockSolver
from bootfit.core.sums import expand, total_deviance
from bootfit.errors import InputError

with warnings.catch_warnings():
    warnings.filterwarnings("ignore", "JAXopt is no longer maintained")
    import jaxopt
    import jaxopt.base

#: How often a stock solver starts again with the reference at its last answer.
STOCK_ROUNDS = 12


@dataclass(eq=False)
class Loop(jaxopt.base.IterativeSolver):
    """jaxopt's loop: ``step`` from ``begin`` until the state's ``error`` is down to ``tol``."""

    begin: Any
    step: Callable[[Any], Any]
    tol: ArrayLike
    maxiter: int = 2**30
    implicit_diff: bool = False
    jit: bool = True
    unroll: bool = False

    def __post_init__(self) -> None:
        """Callers compile the whole search, so ``update`` needs no ``jit`` of its own."""

    def init_state(self, init_params: None) -> None:
        return None

    def update(self, params: None, state: Any) -> jaxopt.OptStep:
        # jaxopt makes its first update outside the loop, where a step would be compiled twice.
        return jaxopt.OptStep(params, self.begin if state is None else self.step(state))


def run_stock(solver: StockSolver, objective: Objective, sample: Sample, start: Array) -> Array:
    """Where one of jaxopt's own solvers ends. The search judges that point like any other."""
    if not objective.form.has_reference:
        return _minimise(solver, objective, sample, start)

    def again(_: Array, at: Array) -> Array:
        return _minimise(solver, objective.about(at), sample, at)

    return lax.fori_loop(0, STOCK_ROUNDS, again, start)


def _minimise(solver: StockSolver, objective: Objective, sample: Sample, start: Array) -> Array:
    make = getattr(jaxopt, solver, None) if isinstance(solver, str) else solver
    kind = make.func if isinstance(make, partial) else make
    if make is None or not (
        isinstance(kind, type) and issubclass(kind, jaxopt.base.IterativeSolver)
    ):
        raise InputError(
            f"solver must be a jaxopt solver class such as jaxopt.LBFGSB, its name, or a "
            f"functools.partial of it with options; got {solver!r}"
        )
    # jaxopt stops on an absolute gradient norm, so give it coordinates of unit curvature.
    at = expand(objective, start, sample, gauss_newton=objective.form.gauss_newton_search)
    noise = at.value / len(sample.weights) if objective.form.estimates_noise else 1.0
    noise = jnp.where(noise > 0, noise, 1)
    bend = abs(jnp.diag(at.curvature)) / noise
    scale = jnp.where(objective.free, jnp.where(bend > 0, bend, 1) ** -0.5, 0)

    def theta_of(shift: Array) -> Array:
        theta = start + scale * shift
        return jnp.where(
            theta < objective.lower,
            objective.lower,
            jnp.where(theta > objective.upper, objective.upper, theta),
        )

    def residuals(shift: Array) -> Array:
        scores = jax.vmap(lambda row: objective.scores(theta_of(shift), row)[0])(sample.rows)
        scores *= jnp.sqrt(sample.weights / noise)
        if sample.centres is None:
            return scores
        return jnp.append(scores, objective.prior_scores(theta_of(shift), sample.centres))

    options = {"tol": 1e-9, "maxiter": 500, **getattr(make, "keywords", {})}
    options |= {"implicit_diff": False, "unroll": False}
    origin = jnp.zeros_like(start)
    if issubclass(kind, jaxopt.LevenbergMarquardt | jaxopt.GaussNewton):
        if not objective.form.least_squares:
            raise InputError(
                f"{kind.__name__} minimises sums of squares, and this likelihood is not one; "
                "use jaxopt.LBFGSB or the default solver"
            )
        return theta_of(kind(residuals, **options).run(origin).params)

    stock = kind(
        lambda shift: total_deviance(objective, theta_of(shift), sample) / noise, **options
    )
    if not issubclass(kind, jaxopt.LBFGSB):
        return theta_of(stock.run(origin).params)
    low, high = (
        jnp.where(objective.free, (bound - start) / scale, side)
        for bound, side in ((objective.lower, -1), (objective.upper, 1))
    )
    shift = stock.run(origin, bounds=(low, high)).params
    return jnp.where(
        shift <= low, objective.lower, jnp.where(shift >= high, objective.upper, theta_of(shift))
    )
