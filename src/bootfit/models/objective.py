"""The likelihood of a regression, in scaled coordinates.

θ holds the mean's coordinates, then the scatter's if there is one, then the population's.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from bootfit.core.data import Sample
from bootfit.core.objective import STATIC, Coordinates, Expansion, Objective
from bootfit.core.parameters import Parameters
from bootfit.core.search import Effort, search
from bootfit.core.status import Flag, Status, flag_if
from bootfit.models.linear_checks import exact_x_deviance
from bootfit.models.mean import ScaledMean
from bootfit.models.noise import Noise, Outcome
from bootfit.models.population import NormalPopulation
from bootfit.models.rows import Row, add, dot, projected_errors
from bootfit.models.variance import REACH, Variance


class Misfit(NamedTuple):
    """One row's share of χ², and the rest of −2 log p(y | x) in the user's units."""

    squared: Array
    rest: Array


@jax.tree_util.register_dataclass
@dataclass(frozen=True, kw_only=True)
class RegressionObjective(Objective):
    mean: ScaledMean
    law: Noise = field(metadata=STATIC)
    #: The assumption about the true x: ``marginal``, ``vertical``, ``orthogonal`` or ``york``.
    likelihood: str = field(metadata=STATIC)
    scatter: Variance | None
    population: NormalPopulation

    # The likelihood

    def deviance(self, theta: Coordinates, row: Row) -> Array:
        outcome, x_deviance = self._given_x(theta, row)
        deviance = add(self._y_deviance(outcome, row, self.likelihood != "york"), x_deviance)
        if self.likelihood == "orthogonal":
            slopes = self._user_slopes(theta, row)
            deviance -= jnp.log1p(dot(slopes, slopes))
        return deviance

    def _y_deviance(self, outcome: Outcome, row: Row, normalised: bool) -> Array:
        deviance = self.law.deviance(outcome)
        if normalised and self.law.additive:
            deviance += jnp.log(outcome.variance)
        if row.limit is None:
            return deviance
        return jnp.where(row.limit == 0, deviance, self.law.limit_deviance(outcome, row.limit))

    def _about_mean(self, theta: Coordinates, row: Row) -> tuple[Outcome, list[Any]]:
        """r = y − f(x) with V = σ² + nᵀCn, and the covariance of r with each x."""
        own = theta[: self.n_mean]
        mean, variance = self.mean.value(own, row.x), row.y_variance
        with_residual: list[Array] = []
        if row.has_x_errors:
            variance, with_residual = projected_errors(row, self.mean.slopes(own, row.x))
        if self.scatter is not None:
            variance = add(self.scatter.at(theta[self.n_mean]), variance)
        y, mean = (v if self.law.additive else v * self.y_scale for v in (row.y, mean))
        variance = self.law.variance(mean, jnp.ones_like(y) if variance is None else variance)
        return Outcome(y, mean, y - mean, variance), with_residual

    def _given_x(self, theta: Coordinates, row: Row) -> tuple[Outcome, Array | None]:
        outcome, with_residual = self._about_mean(theta, row)
        if not self.population.widths:
            return outcome, None
        return self.population.given_x(theta[self.parameters.size :], row, outcome, with_residual)

    def scores(self, theta: Coordinates, row: Row) -> tuple[Array, ...]:
        """Their curvature is that of reweighted least squares, with Fisher's for the variance."""
        outcome = self._given_x(theta, row)[0]
        if self.form.least_squares:
            return (outcome.z,)
        still = lax.stop_gradient(outcome)
        weight, z = self.law.weight(still), outcome.residual / jnp.sqrt(still.variance)
        of_variance = jnp.log(outcome.variance) / 2**0.5
        if self.likelihood == "york":
            z = outcome.z
        if (side := row.limit) is not None:
            bend = jax.grad(
                jax.grad(lambda r: self.law.limit_deviance(still.with_residual(r), side))
            )
            of_limit = jnp.maximum(bend(still.residual) * still.variance / 2, 1e-4)
            weight = jnp.where(row.limit == 0, weight, lax.stop_gradient(of_limit))
            of_variance = jnp.where(row.limit == 0, of_variance, 0)
        varies = self.law.additive and self.likelihood != "york"
        return (z * jnp.sqrt(weight), *[of_variance] * varies)

    def offset(self, sample: Sample) -> ArrayLike:
        if self.likelihood == "york" or not self.law.additive:
            return 0.0
        n, measured, _ = ScaledMean.census(self.mean, sample, self.free)
        offset = 2 * measured * jnp.log(self.y_scale)
        if self.likelihood == "marginal":
            offset += 2 * n * jnp.log(self.mean.scale[:-1]).sum()
            if not self.population.widths:
                offset += exact_x_deviance(sample)
        return offset

    # One row beside the fit

    def outcome(self, theta: Coordinates, row: Row) -> Outcome:
        return self._given_x(theta, row)[0]

    def residual(self, theta: Coordinates, row: Row) -> tuple[Array, Array]:
        return self.outcome(theta, row)[2:]

    def user_residual(self, theta: Coordinates, row: Row) -> Array:
        """Observed minus fitted, in the units of y."""
        return (row.y - self.mean.value(theta[: self.n_mean], row.x)) * self.y_scale

    def misfit(self, theta: Coordinates, row: Row) -> Misfit:
        outcome, side = self.outcome(theta, row), 0 if row.limit is None else row.limit
        constant = self.law.constant(outcome.y) + 2 * jnp.log(self.y_scale) * self.law.additive
        if self.is_normal and row.limit is None:
            return Misfit(outcome.z**2, jnp.log(outcome.variance) + constant)
        squared = self.law.squared_score(outcome, side)
        whole = self._y_deviance(outcome, row, True) + jnp.where(side == 0, constant, 0)
        return Misfit(squared, whole - squared)

    def noise(self, theta: Coordinates, row: Row) -> tuple[Array, Array]:
        return self._about_mean(theta, row)[0][2:]

    def draw(self, theta: Coordinates, row: Row, tail: Array, above: Array) -> Array:
        return self.law.draw(self._about_mean(theta, row)[0], tail, above)

    def move(self, theta: Coordinates, row: Row, change: Array) -> Row:
        outcome, with_residual = self._about_mean(theta, row)
        if self.likelihood == "orthogonal" and self.scatter is not None:
            # This scatter lies across the line, so it moves x too.
            slopes, scale = self._user_slopes(theta, row), self.mean.scale
            across = self.scatter.at(theta[self.n_mean]) / (1 + dot(slopes, slopes))
            shares = (-across * b * scale[-1] / scale[k] for k, b in enumerate(slopes))
            with_residual = list(map(add, with_residual or [None] * len(slopes), shares))
        if self.likelihood == "vertical" or not with_residual:
            return row._replace(y=row.y + (change if self.law.additive else change / self.y_scale))
        # x has its share of the noise: slide the point, keeping its place along the mean.
        pull = change / outcome.variance
        if self.law.robust and self.likelihood == "marginal":
            # An outlier lies in y, so x takes less of a large residual.
            pull = self.law.pull(outcome.residual + change, outcome.variance)
            pull -= self.law.pull(outcome.residual, outcome.variance)
        x = tuple(map(add, row.x, (dot([pull], [share]) for share in with_residual)))
        mean = self.mean.value(theta[: self.n_mean], x)
        return row._replace(x=x, y=mean + outcome.residual + change)

    # Between coordinates and the user's units

    @property
    def y_scale(self) -> Array:
        return self.mean.scale[-1]

    @property
    def is_normal(self) -> bool:
        return self.law.additive and not self.law.robust

    def _user_slopes(self, theta: Coordinates, row: Row) -> list[Array]:
        slopes = self.mean.slopes(theta[: self.n_mean], row.x)
        return [b * (self.y_scale / self.mean.scale[k]) for k, b in enumerate(slopes)]

    def predict(self, theta: Coordinates, x: tuple[Array, ...]) -> Array:
        return self.mean.values(theta[: self.n_mean], x)

    def params(self, theta: Array) -> Array:
        params = self.mean.params(theta[: self.n_mean])
        if self.scatter is None:
            return params
        return jnp.append(params, self.y_scale * self.scatter.sd(theta[self.n_mean]))

    def scatter_coordinate(self, variance: Array) -> Array:
        """From σ² in the user's units, with a derivative at 0 too."""
        assert self.scatter is not None
        return jnp.log1p(variance / self.y_scale**2 / self.scatter.typical)

    def _with_scatter(self, coordinates: Array, params: Array) -> Array:
        if self.scatter is None:
            return coordinates
        given = ~jnp.isnan(params[-1])
        tau = self.scatter.coordinate((jnp.where(given, params[-1], 0) / self.y_scale) ** 2)
        return jnp.append(coordinates, jnp.where(given, tau, jnp.nan))

    def all_coordinates(self, params: Mapping[str, Array]) -> Array:
        values = Objective.all_coordinates(self, params)
        theta = self._with_scatter(self.mean.coordinates(values[: self.n_mean]), values)
        if not self.population.widths:
            return theta
        cov = params["x_cov"] if "x_cov" in params else jnp.square(params["x_width"])
        centre, scale = self.mean.centre[:-1], self.mean.scale[:-1]
        scaled = (params["x_mean"] - centre) / scale, jnp.atleast_2d(cov) / jnp.outer(scale, scale)
        return jnp.concatenate([theta, self.population.coordinates(*scaled)])

    def pin(self, values: Array) -> Self:
        if self.form.quadratic:  # its profiles are parabolas, so nothing needs to be held
            return self
        mean, coordinates = self.mean.pin(values[: self.n_mean])
        return replace(self, mean=mean).holding(self._with_scatter(coordinates, values))

    def with_function(self, function: Any) -> Self:
        return replace(self, mean=self.mean.with_function(function))

    @property
    def one_sided(self) -> ArrayLike:
        return np.arange(len(self.lower)) >= self.n_mean

    def edge_variance(self, at: Expansion) -> Array:
        variances = jnp.zeros_like(at.gradient)
        if self.scatter is None:
            return variances
        at_zero = self.scatter.sd_variance_at_zero(at.gradient[self.n_mean])
        return variances.at[self.n_mean].set(self.y_scale**2 * at_zero)

    # Steering and judging, which are mostly the mean's affair

    @property
    def may_be_multimodal(self) -> ArrayLike:
        return self.law.robust or (self.scatter is not None and ~self.scatter.without_errors)

    def completed_starts(self, means: Array, sample: Sample) -> Array:
        """Each of the mean's starts with all its misfit as scatter, but the second, with none."""
        if self.scatter is None:
            first = [self._annealed(sample)[None]] if self.law.robust else []
            return jnp.concatenate([*first, means])

        def misfit(theta: Array) -> Array:
            values = jax.vmap(self.mean.value, (None, 0))(theta, sample.rows.x)
            return jnp.average((sample.rows.y - values) ** 2, weights=sample.weights)

        taus = self.scatter.coordinate(jax.vmap(misfit)(means)) * (np.arange(len(means)) != 1)
        return jnp.column_stack([means, taus])

    def _annealed(self, sample: Sample) -> Array:
        """The mean that fits best with a free scatter, which narrows as the fit improves.

        Beside small errors alone, every point would look like an outlier from a poor start.
        """
        loose = replace(
            self,
            parameters=self.parameters + Parameters.scalars(["scatter"]),
            form=self.form._replace(has_scatter=True),
            lower=jnp.append(self.lower, 0),
            upper=jnp.append(self.upper, jnp.inf),
            prior_design=None,
            likelihood="vertical",
            scatter=self.mean.scatter_coordinate(sample.rows, sample.weights),
        )
        rows = sample._replace(centres=None)
        found = search(loose, rows, jnp.full_like(loose.lower, jnp.nan), Effort(False, 0.1))
        return found.theta[:-1]

    def starts(self, sample: Sample) -> Array:
        return self.mean.starts(self, sample)

    def starts_needed(self, n: Array) -> ArrayLike:
        return self.mean.starts_needed(self, n)

    def may_have_rivals(self, theta: Array, sample: Sample) -> ArrayLike:
        return self.mean.may_have_rivals(self, theta, sample)

    def reach(self, theta: Array) -> Array:
        if len(theta) == self.n_mean:
            return self.mean.reach(theta)
        variances = np.r_[
            [False] * self.n_mean, [True] * self.form.has_scatter, self.population.is_variance
        ]
        return jnp.where(
            variances.reshape(-1, *[1] * (theta.ndim - 1)), REACH, self.mean.reach(theta)
        )

    def damping_weights(self, theta: Array, bends: Array, attempt: ArrayLike) -> Array:
        return self.mean.damping_weights(theta, bends, self.free, attempt)

    def screen(self, sample: Sample) -> tuple[Array, Array]:
        n, measured, varies = self.mean.census(sample, self.free)
        return self.screened(
            self.dof(measured) <= 0, (jnp.logical_not(varies), Status.X_CONSTANT)
        ), n

    def judge(self, theta: Array, curvature: Array) -> tuple[ArrayLike, ArrayLike]:
        return self.mean.judge(self, theta, curvature)

    def why_stalled(self, theta: Array) -> ArrayLike:
        return self.mean.why_stalled(theta, self.free)

    def flags(self, theta: Array, covariance: Array, sample: Sample) -> ArrayLike:
        exact = self.scatter is not None and self.scatter.without_errors & (theta[self.n_mean] <= 0)
        return flag_if(exact, Flag.EXACT) | self.mean.flags(covariance, self.free, sample)
