"""Fitting in turn a model and the errors that follow its fitted values."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from bootfit.core.data import Sample
from bootfit.core.newton import rounding_floor
from bootfit.core.objective import Objective
from bootfit.core.search import POLISHED, Effort, Minimum, search
from bootfit.core.solvers import StockSolver
from bootfit.core.status import Status
from bootfit.core.sums import zero_expansion

#: Each round leaves about a tenth of the way to go.
MOST_ROUNDS = 30
#: The squared change in standard errors at which the errors have settled.
SETTLED = 1e-20


class Moved(NamedTuple):
    """The sample with the errors at its fitted values, and the verdict on their laws."""

    sample: Sample
    verdict: Any = None


class _Round(NamedTuple):
    number: Any
    found: Minimum
    moved: Moved
    settled: Any


def settled_minimum(
    objective: Objective, sample: Sample, solver: StockSolver | None
) -> tuple[Minimum, Moved]:
    cold = jnp.full_like(objective.lower, jnp.nan)
    if not objective.moves_errors:
        return search(objective, sample, cold, Effort(goal=POLISHED), solver), Moved(sample)

    def refit(now: _Round) -> _Round:
        def as_given() -> Any:
            return *objective.with_errors_at(None, sample), now.moved.verdict

        def at_last_fit() -> Any:
            verdict = objective.search_errors(last.theta, sample)
            with_laws = objective.with_error_laws(verdict, sample)
            return *with_laws.with_errors_at(last.theta, sample), verdict

        first, last = now.number == 0, now.found
        moved, rows, verdict = lax.cond(first, as_given, at_last_fit)
        found = search(moved, rows, last.theta, Effort(first, POLISHED), solver)
        change = found.theta - last.theta
        least = SETTLED + 16 * rounding_floor(objective, found.theta, found.at)
        settled = (abs(change @ found.at.curvature @ change) <= least) | (found.status != Status.OK)
        gap = jnp.where(first, found.rival_gap, last.rival_gap)
        return _Round(now.number + 1, found._replace(rival_gap=gap), Moved(rows, verdict), settled)

    nothing = Minimum(cold, zero_expansion(cold), jnp.int32(0), jnp.asarray(False), cold[0])

    def go_on(now: _Round) -> Array:
        return ~now.settled & (now.number <= MOST_ROUNDS)

    verdict = jax.tree.map(jnp.zeros_like, jax.eval_shape(objective.search_errors, cold, sample))
    begin = _Round(0, nothing, Moved(sample, verdict), jnp.asarray(False))
    last = lax.while_loop(go_on, refit, begin)
    return last.found, last.moved
