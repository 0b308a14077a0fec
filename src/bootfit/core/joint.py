"""One fit to many groups that share some parameters, at a cost linear in their number.

Each group's coordinates z are its θ, but with the shared values in their own places. The Hessian is
then block-diagonal with a border, so every group's own coordinates are eliminated apart.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bootfit.core import newton, uncertainty
from bootfit.core.data import Sample, choose
from bootfit.core.linalg import add_to_diagonal, diagonal, is_definite, solve_free
from bootfit.core.objective import Expansion, Objective
from bootfit.core.status import Status, first_failure
from bootfit.core.sums import expand, total_deviance, value_from

MOST_PASSES, MOST_REJECTIONS = 500, 12
#: The longest step in a shared scatter's coordinate.
SCATTER_REACH = 3.0

#: The groups of each padded size, on the first axis.
Parts = tuple[tuple[Objective, Sample], ...]


class Shared(NamedTuple):
    """The shared values and their bounds, in the parameters' units.

    A scatter σ stands here as log(1 + σ²/``typical``), in which the deviance is nearly convex.
    """

    values: Any
    lower: Any
    upper: Any
    typical: Any


class Joint(NamedTuple):
    """The groups are on the first axis, part after part."""

    shared: Any
    theta: Any
    params: Any
    status: Any
    #: Of all the groups together, as is the restricted likelihood's term.
    deviance: Any
    restriction: Any
    #: Each group's gradient and curvature in the shared values, with its own parameters refitted.
    gradient: Any
    curvature: Any
    #: Half the variance of that gradient, which for a likelihood is the curvature.
    variance: Any
    #: Each group's measurements, and those less its own free parameters.
    n: Any
    dof: Any


class _State(NamedTuple):
    z: Array
    at: Expansion
    decrement: Array
    damping: Array
    passes: Array
    rejections: Array


def solve_joint(
    parts: Parts, places: tuple[int, ...], warm: Array, shared: Shared, goal: Any
) -> Joint:
    """Descend from ``warm`` or, for a group where that is NaN or worse, from the model's start."""
    groups = _Groups(parts, places, shared)
    form = parts[0][0].form

    def evaluate(z: Array) -> tuple[Expansion, Array]:
        at = groups.expand(z, form.gauss_newton_search)
        return at, groups.direction(z, at, 0.0)[1]

    def within(now: _State, distance: Any) -> Array:
        value = now.at.value.sum()
        dispersion = value / groups.total_dof if form.estimates_noise else jnp.ones_like(value)
        floor = groups.total(
            groups.map(newton.rounding_floor, groups.theta(now.z), now.at, rows=False)
        )
        return now.decrement <= newton.decrement_at(distance, dispersion) + floor

    def go_on(now: _State) -> Array:
        trying = (now.rejections < MOST_REJECTIONS) & (now.passes < MOST_PASSES)
        return trying & ~within(now, goal) & jnp.isfinite(now.decrement)

    def step(now: _State) -> _State:
        z = groups.advance(now.z, groups.direction(now.z, now.at, now.damping)[0])
        at, decrement = evaluate(z)
        change, size = (at.value - now.at.value).sum(), abs(at.value).sum()
        # Where rounding hides the change in deviance, the decrement must decide.
        level = (abs(change) <= 1e-13 * size) & (decrement < now.decrement)
        if form.has_reference:  # as in ``Newton.update``
            values = groups.map(value_from, groups.theta(now.z), groups.theta(z))
            change = groups.total(values) - now.at.value.sum()
            level = (decrement < now.decrement / 2) & (change < 4 * now.decrement + 1e-13 * size)
        accept = jnp.isfinite(decrement) & ((change < 0) | level)
        damping = jnp.where(accept, now.damping / 10, jnp.maximum(now.damping, 1e-4) * 8)
        kept = choose(accept, (z, at, decrement), now[:3])
        return _State(*kept, damping, now.passes + 1, jnp.where(accept, 0, now.rejections + 1))

    z = groups.start(warm)
    # With no gradient the first step has length 0, so the loop's one pass serves for the start too.
    nothing = Expansion(
        jnp.full(len(z), 1e300 / len(z), z.dtype), 0 * z, z[..., None] * 0 * z[:, None]
    )
    zero, infinite = jnp.int32(0), jnp.asarray(jnp.inf, z.dtype)
    begin = _State(z, nothing, infinite, jnp.asarray(1e-5, z.dtype), zero, zero)
    end = lax.while_loop(lambda now: (now.passes == 0) | go_on(now), step, begin)

    at = end.at
    if form.least_squares != form.gauss_newton_search:
        at = groups.expand(end.z, form.least_squares)
    theta, (_, gradient, curvature, definite) = (
        groups.theta(end.z),
        groups.eliminate(end.z, at, 0.0),
    )
    converged = jnp.isfinite(end.decrement) & within(end, newton.REPLICATE_TOLERANCE)
    status = first_failure(
        (~groups.used, groups.status),
        (~jnp.isfinite(end.decrement), Status.NOT_FINITE),
        (~converged, Status.NOT_CONVERGED),
        (~definite, Status.SINGULAR),
    )
    variance = groups.variance(end.z, at) if form.has_reference else curvature
    restriction = groups.total(groups.map(groups.restriction, theta)) if form.has_scatter else 0.0
    params = groups.map(lambda objective, at: objective.params(at), theta, rows=False)
    deviance = groups.total(groups.map(_user_deviance, theta, at.value))
    values = end.z[0, np.array(places)]
    return Joint(
        values,
        theta,
        params,
        status,
        deviance,
        restriction,
        gradient,
        curvature,
        variance,
        groups.n,
        groups.dof,
    )


def _user_deviance(objective: Objective, sample: Sample, theta: Array, value: Array) -> Array:
    return objective.user_deviance(theta, sample, value)


class _Groups:
    """The groups' sums and linear algebra, in z."""

    def __init__(self, parts: Parts, places: tuple[int, ...], shared: Shared) -> None:
        self._parts, self._places, self._shared = parts, np.array(places), shared
        first = parts[0][0]
        self._form = first.form
        self._is_shared = np.isin(np.arange(first.lower.shape[1]), places)
        self._scatter = first.n_mean if first.form.has_scatter and first.n_mean in places else None
        self.status, self.n, self.dof = self.map(self._screen)
        self.used = self.status == Status.OK
        self.total_dof = self.total(self.dof) - len(places)
        lower, upper = self.map(lambda objective: (objective.lower, objective.upper), rows=False)
        self._lower = lower.at[:, self._places].set(shared.lower)
        self._upper = upper.at[:, self._places].set(shared.upper)

    def map(self, function: Any, *arguments: Any, rows: bool = True) -> Any:
        """``function(objective, sample, …)`` for every group, or without its sample."""
        found, first = [], 0
        for part in self._parts:
            last = first + len(part[1].weights)
            own = jax.tree.map(lambda a, rows=slice(first, last): a[rows], arguments)
            found.append(jax.vmap(function)(*part[: 1 + rows], *own))
            first = last
        return jax.tree.map(lambda *leaves: jnp.concatenate(leaves), *found)

    def total(self, values: Array) -> Array:
        return jnp.where(self.used, values, 0).sum()

    def theta(self, z: Array) -> Array:
        return self.map(self._embed, z, rows=False)

    def start(self, warm: Array) -> Array:
        def best(objective: Objective, sample: Sample, warm: Array) -> Array:
            own = jnp.clip(objective.starts(sample)[0], objective.lower, objective.upper)
            tries = jnp.stack([warm, own]).at[:, self._places].set(self._shared.values)
            values = jax.vmap(
                lambda z: total_deviance(objective, self._embed(objective, z), sample)
            )(tries)
            return tries[
                jnp.argmin(jnp.where(jnp.isnan(values), jnp.inf, values) + np.array([0, 1]))
            ]

        z = self.map(best, warm)
        return jnp.where(self.used[:, None] | self._is_shared, z, 0)

    def expand(self, z: Array, gauss_newton: bool) -> Expansion:
        def of_group(objective: Objective, sample: Sample, z: Array) -> Expansion:
            embed = partial(self._embed, objective)
            at, slopes = (
                expand(objective, embed(z), sample, gauss_newton=gauss_newton),
                jax.jacfwd(embed)(z),
            )
            curvature = slopes.T @ at.curvature @ slopes
            if self._scatter is not None:
                curvature += jax.hessian(lambda z: at.gradient @ embed(z))(z)
            return Expansion(at.value, at.gradient @ slopes, curvature)

        at = self.map(of_group, z)
        return jax.tree.map(
            lambda a: jnp.where(self.used.reshape(-1, *[1] * (a.ndim - 1)), a, 0), at
        )

    def eliminate(self, z: Array, at: Expansion, damping: Any) -> tuple[Array, Array, Array, Array]:
        """Each group's own step and its response to the shared values; what is left for those."""

        def of_group(gradient: Array, curvature: Array, free: Array) -> Any:
            curvature = add_to_diagonal(curvature, damping * abs(diagonal(curvature)))
            right = jnp.column_stack([gradient, curvature[:, self._places]])
            solution, pivots = solve_free(curvature, right, free)
            left = right[self._places] - curvature[self._places] @ solution
            return solution, left[:, 0], left[:, 1:], is_definite(pivots)

        free = (
            ~newton.held(z, at.gradient, self._lower, self._upper)
            & ~self._is_shared
            & self.used[:, None]
        )
        return jax.vmap(of_group)(at.gradient, at.curvature, free)

    def direction(self, z: Array, at: Expansion, damping: Any) -> tuple[Array, Array]:
        """The Newton step of every group, and the decrement."""
        solution, gradient, curvature, _ = self.eliminate(z, at, damping)
        gradient, shared = gradient.sum(0), self._shared
        free = ~newton.held(z[0, self._places], gradient, shared.lower, shared.upper)
        common = -solve_free(curvature.sum(0), gradient[:, None], free)[0][:, 0]
        step = (-solution[..., 0] - solution[..., 1:] @ common).at[:, self._places].set(common)
        return step, newton.decrement_of(-jnp.sum(at.gradient * step, 0), self._form)

    def variance(self, z: Array, at: Expansion) -> Array:
        """Half the variance of each group's equations for the shared values."""

        def in_z(objective: Objective, sample: Sample, z: Array) -> Array:
            theta, slopes = (
                self._embed(objective, z),
                jax.jacfwd(partial(self._embed, objective))(z),
            )
            jacobian = expand(objective, theta, sample, gauss_newton=False).curvature
            own = uncertainty.equation_variance(objective, theta, sample, jacobian)
            return slopes.T @ own @ slopes

        transposed = at._replace(curvature=jnp.swapaxes(at.curvature, 1, 2))
        responses = self.eliminate(z, transposed, 0.0)[0][..., 1:]
        mixing = np.eye(z.shape[1], dtype=z.dtype)[:, self._places] - responses
        variance = jnp.swapaxes(mixing, 1, 2) @ self.map(in_z, z) @ mixing
        return jnp.where(self.used[:, None, None], variance, 0)

    def advance(self, z: Array, step: Array) -> Array:
        reach = self.map(lambda objective, at: objective.reach(at), z, rows=False)
        reach = reach.at[:, self._places].set(jnp.inf)
        if self._scatter is not None:
            reach = reach.at[:, self._scatter].set(SCATTER_REACH)
        return jnp.clip(z + jnp.clip(step, -reach, reach), self._lower, self._upper)

    def restriction(self, objective: Objective, sample: Sample, theta: Array) -> Array:
        return uncertainty.restriction(self._without_shared(objective), theta, sample)[0]

    def _without_shared(self, objective: Objective) -> Objective:
        return objective.holding(np.where(self._is_shared, 0.0, np.nan))  # type: ignore[arg-type]

    def _screen(self, objective: Objective, sample: Sample) -> tuple[Array, Array, Array]:
        own = self._without_shared(objective)
        status, n = own.screen(sample)
        dof = own.dof(n)
        return status, dof + own.free[: own.n_mean or None].sum(), dof

    def _embed(self, objective: Objective, z: Array) -> Array:
        """θ from z. A mean's parameter is linear in its own entry of θ and the later ones."""
        theta = z.at[self._places].set(0)
        slopes = jnp.diag(lax.stop_gradient(jax.jacfwd(objective.params)(theta)))
        for place in self._places[::-1]:
            if place == self._scatter:
                variance = self._shared.typical * jnp.expm1(z[place])
                theta = theta.at[place].set(objective.scatter_coordinate(variance))  # type: ignore[attr-defined]
            else:
                theta = theta.at[place].set(
                    (z[place] - objective.params(theta)[place]) / slopes[place]
                )
        return theta
