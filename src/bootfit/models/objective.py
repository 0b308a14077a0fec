"""A regression's objective: its sums over rows, its parameters, and how it is solved."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from bootfit.core.data import Sample, choose
from bootfit.core.linalg import invert_free
from bootfit.core.objective import Coordinates, Expansion, Objective
from bootfit.core.parameters import Parameters
from bootfit.core.search import Effort, search
from bootfit.core.status import Flag, Status, first_failure, flag_if
from bootfit.core.sums import fold_tiles, total_deviance
from bootfit.models import error_laws
from bootfit.models.linear_checks import exact_x_deviance
from bootfit.models.mean import ScaledMean
from bootfit.models.population import Population
from bootfit.models.row_likelihood import RowLikelihood
from bootfit.models.rows import Row, average
from bootfit.models.variance import REACH

#: The share of the adjusted x's variance that the true x is given if the errors explain it all.
NARROWEST = 0.01


@jax.tree_util.register_dataclass
@dataclass(frozen=True, kw_only=True)
class RegressionObjective(RowLikelihood):
    #: How the errors may follow the fitted values; None once they have been settled.
    laws: error_laws.ErrorLaws | None
    #: How fully each axis's errors were moved there, from 0 to 1.
    moved_by: Array

    def plain(self, sample: Sample) -> Sample:
        """The rows themselves, where the sample holds their modes."""
        return sample if self.correlation is None else self.correlation.plain

    @property
    def assumes_x(self) -> bool:
        """Whether the fit rests on a distribution of the true x that the errors play no part in."""
        return self.likelihood != "conditional"

    # Sums over the rows

    def offset(self, sample: Sample) -> ArrayLike:
        if self.likelihood == "york" or not self.law.additive:
            return 0.0
        n, measured, _ = ScaledMean.census(self.mean, sample, self.free)
        offset = 2 * measured * jnp.log(self.y_scale)
        if self.likelihood in ("marginal", "mixture"):
            offset += 2 * n * jnp.log(self.mean.scale[:-1]).sum()
            if not self.population.exists:
                offset += exact_x_deviance(self.plain(sample))
        return offset

    def user_deviance(self, theta: Array, sample: Sample, value: Array) -> Array:
        own, marginal = value + self.offset(sample), self.as_likelihood(theta, sample)
        if marginal is self or self.adjusts:
            return own
        value = total_deviance(marginal, theta, sample) + marginal.offset(sample)
        return jnp.where(self._follows, value, own)

    def as_likelihood(self, theta: Array, sample: Sample) -> Self:
        """For the conditional score, the marginal likelihood with the true x that it implies."""
        if not self.form.has_reference or self.correlation is not None:
            return self
        adjusted, doubts = self._adjusted_points(theta, sample.rows)
        spread = average((adjusted - average(adjusted, sample.weights)) ** 2, sample.weights)
        weights = sample.weights / (1 + jnp.trace(doubts / jnp.where(spread > 0, spread, 1)))
        mean = average(adjusted, weights)
        seen = weights / weights.sum() * (adjusted - mean) @ (adjusted - mean).T
        cov = seen - average(doubts, weights)[..., 0]
        narrowest = NARROWEST * seen + jnp.diag(jnp.diag(seen) == 0)
        population = Population(held=(mean[:, 0], jnp.where(invert_free(cov)[1], cov, narrowest)))
        form = self.form._replace(has_reference=False)
        return replace(self, form=form, likelihood="marginal", population=population)

    def _adjusted_points(self, theta: Array, rows: Row) -> tuple[Array, Array]:
        """Each row's estimate of its true x, and that estimate's covariance, with the rows last."""
        outcome, tangent = jax.vmap(partial(self._about_mean, theta))(rows)
        shared = jnp.stack([0 * rows.y if s is None else s for s in tangent.with_residual])
        adjusted = jnp.stack(rows.x) - shared * outcome.residual / outcome.variance
        return adjusted, rows.x_cov() - shared[:, None] * shared / outcome.variance

    def is_identified(self, theta: Array, sample: Sample) -> ArrayLike:
        """False if the adjusted x vary no more than their errors do, however they are weighted."""
        if not self.form.has_reference or self.adjusts or self.correlation is not None:
            return True
        adjusted, covs = self._adjusted_points(theta, sample.rows)
        doubts = jnp.maximum(jnp.diagonal(covs).T, jnp.finfo(covs.dtype).eps)
        varies = ~self.free[1 : self.n_mean, None]
        for weights in (sample.weights, sample.weights / doubts, sample.weights / doubts**2):
            varies |= average((adjusted - average(adjusted, weights)) ** 2 - doubts, weights) > 0
        # In a joint fit or under a prior, the slope has another source.
        return varies.all() | ~jnp.asarray(self._follows) | (sample.centres is not None)

    def excess_curvature(self, theta: Array, sample: Sample) -> Array:
        def add(so_far: Array, tile: Sample) -> Array:
            def excess(at: Array) -> Array:
                return tile.weights @ jax.vmap(partial(self._excess, at, theta))(tile.rows)

            return so_far + jax.hessian(excess)(theta)

        nothing = jnp.zeros((len(theta),) * 2, theta.dtype)
        return jnp.where(self._follows, fold_tiles(add, nothing, sample, len(theta)), 0)

    @property
    def _follows(self) -> ArrayLike:
        return self.held is None or jnp.isnan(self.held.theta[0])

    # Errors that follow the fitted values

    @property
    def moves_errors(self) -> bool:
        return self.laws is not None

    def search_errors(self, theta: Array, sample: Sample) -> error_laws.Verdict | None:
        if self.laws is None:
            return None
        fitted = jax.vmap(partial(self.true_point, theta))
        return error_laws.search(self.laws, self.mean, sample, fitted)

    def with_error_laws(self, verdict: Any, sample: Sample) -> Self:
        laws = self.laws and error_laws.fit(self.laws, self.mean, sample, verdict)
        return replace(self, laws=laws)

    def with_errors_at(self, theta: Array | None, sample: Sample) -> tuple[Self, Sample]:
        settled = replace(self, laws=None)
        if self.laws is None or theta is None:
            return settled, sample
        known = ~jnp.isnan(theta).any()
        fitted = jax.vmap(partial(self.true_point, theta))
        laws = error_laws.fit(self.laws, self.mean, sample, self.search_errors(theta, sample))
        move = partial(error_laws.move, laws, self.mean, sample, fitted)
        if laws.shares or laws.found is None:
            moved = move()
        else:
            # Most errors follow no law, and a gradient would store zeros for each step of a move.
            still = error_laws.Moved(sample.rows, 0 * self.moved_by, jnp.asarray(False))
            again = jax.checkpoint(move, prevent_cse=False)
            moved = jax.lax.cond(laws.found.extent.any(), again, lambda: still)
        failure = first_failure((known & moved.crosses_zero, Status.MEAN_CROSSES_ZERO))
        settled = replace(settled, moved_by=jnp.where(known, moved.extent, 0)).failing_with(failure)
        return settled, sample._replace(rows=choose(known, moved.rows, sample.rows))

    # Between coordinates and the user's units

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
        held = self.held and self.held._replace(mean=self.held.mean.with_function(function))
        return replace(self, mean=self.mean.with_function(function), held=held)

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
    def has_kinks(self) -> bool:
        return self.mean.has_kinks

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
            form=self.form._replace(has_scatter=True, has_reference=False),
            lower=jnp.append(self.lower, 0),
            upper=jnp.append(self.upper, jnp.inf),
            prior_design=None,
            likelihood="vertical",
            adjusts=False,
            scatter=self.mean.scatter_coordinate(sample.rows, sample.weights),
        )
        rows = sample._replace(centres=None)
        found = search(loose, rows, jnp.full_like(loose.lower, jnp.nan), Effort(False, 0.1))
        return found.theta[:-1]

    def starts(self, sample: Sample) -> Array:
        return self.mean.starts(self, self.plain(sample))

    def starts_needed(self, n: Array) -> ArrayLike:
        return self.mean.starts_needed(self, n)

    def may_have_rivals(self, theta: Array, sample: Sample) -> ArrayLike:
        return self.mean.may_have_rivals(self, theta, self.plain(sample))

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
        n, measured, varies = self.mean.census(self.plain(sample), self.free)
        return self.screened(
            self.dof(measured) <= 0, (jnp.logical_not(varies), Status.X_CONSTANT)
        ), n

    def judge(self, theta: Array, curvature: Array) -> tuple[ArrayLike, ArrayLike]:
        return self.mean.judge(self, theta, curvature)

    def why_stalled(self, theta: Array) -> ArrayLike:
        return self.mean.why_stalled(theta, self.free)

    def flags(self, theta: Array, covariance: Array, sample: Sample) -> ArrayLike:
        exact = self.scatter is not None and self.scatter.without_errors & (theta[self.n_mean] <= 0)
        return flag_if(exact, Flag.EXACT) | self.mean.flags(self, covariance, self.plain(sample))
