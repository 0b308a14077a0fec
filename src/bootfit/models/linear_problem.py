"""A line or plane in centred and scaled coordinates."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from bootfit.core.data import Sample
from bootfit.core.problem import STATIC, Coordinates, Expansion, Misfit, Problem
from bootfit.core.status import Flag, Status, first_failure, flag_if
from bootfit.models import densities, linear_checks, linear_starts
from bootfit.models.linear_likelihood import (
    Point,
    Population,
    Residual,
    about_line,
    add,
    dot,
    given_x,
    row_deviance,
)
from bootfit.models.variance import REACH, Variance

#: A scaled slope beyond this is a vertical line.
STEEPEST = 1e6
#: A descent that stalls beyond this scaled slope was on its way there.
RUNAWAY = 100.0


@jax.tree_util.register_dataclass
@dataclass(frozen=True, kw_only=True)
class LinearProblem(Problem):
    likelihood: str = field(metadata=STATIC)
    robust: bool = field(metadata=STATIC)
    #: Of each x, then of y.
    centre: Array
    scale: Array
    #: The pivot, in scaled x.
    pivot: Array
    #: Whether θ[0] is the height at the pivot, as it must be to be pinned, or at the centre.
    anchored: Array
    #: Whether the points' errors differ more than tenfold.
    uneven: Array
    scatter: Variance
    #: One for each axis of the true x; none unless their distribution is fitted.
    widths: tuple[Variance, ...]

    @property
    def n_mean(self) -> int:
        return len(self.names) - 1

    # The likelihood

    def deviance(self, theta: Coordinates, row: Point) -> Array:
        residual = self._residual(theta, row)
        normalised = self.likelihood != "york"
        deviance = row_deviance(row, residual, normalised=normalised, robust=self.robust)
        if self.likelihood == "orthogonal":
            slopes = self._user_slopes(theta)
            deviance -= jnp.log1p(dot(slopes, slopes))
        return deviance

    def residual(self, theta: Coordinates, row: Point) -> tuple[Array, Array]:
        return self._residual(theta, row)[:2]

    def _residual(self, theta: Coordinates, row: Point) -> Residual:
        residual, with_residual = self._about_line(theta, row)
        if not self.widths:
            return residual
        return given_x(row, residual, with_residual, self._population(theta))

    def _about_line(self, theta: Coordinates, row: Point) -> tuple[Residual, list[Any]]:
        slopes = tuple(theta[1 : self.n_mean])
        intercept = theta[0] - dot(slopes, self._anchor)
        return about_line(row, intercept, slopes, self.scatter.at(theta[self.n_mean]))

    def _population(self, theta: Coordinates) -> Population:
        d = len(self.widths)
        nuisance = tuple(theta[len(self.names) :])
        squares = [width.at(tau) for width, tau in zip(self.widths, nuisance[d:], strict=False)]
        below = iter(nuisance[2 * d :])
        factor = [[*(next(below) for _ in range(i)), 1.0, *[None] * (d - 1 - i)] for i in range(d)]
        weighted = [[dot([f], [s]) for f, s in zip(row, squares, strict=True)] for row in factor]
        return Population(nuisance[:d], [[dot(a, b) for b in factor] for a in weighted])

    def misfit(self, theta: Coordinates, row: Point) -> Misfit:
        value, variance = self.residual(theta, row)
        deviance = row_deviance(row, Residual(value, variance), normalised=True, robust=self.robust)
        constant = densities.density_constant(self.robust) + 2 * jnp.log(self.scale[-1])
        score = densities.normal_score(value / jnp.sqrt(variance), self.robust)
        if row.limit is None and not self.robust:
            return Misfit(score**2, jnp.log(variance) + constant)
        limit = 0 if row.limit is None else row.limit
        squared = jnp.where(limit == 0, score**2, densities.mean_square_below(limit * score))
        return Misfit(squared, deviance + jnp.where(limit == 0, constant, 0) - squared)

    def noise(self, theta: Coordinates, row: Point) -> tuple[Array, Array]:
        return self._about_line(theta, row)[0][:2]

    def move(self, theta: Coordinates, row: Point, change: Array) -> Point:
        if self.likelihood == "vertical":
            return row._replace(y=row.y + change)
        # x has its share of the noise too: slide the point, keeping its place along the line.
        residual, with_residual = self._about_line(theta, row)
        if self.likelihood == "orthogonal":
            slopes = self._user_slopes(theta)
            across = self.scatter.at(theta[self.n_mean]) / (1 + dot(slopes, slopes))
            with_residual = [
                add(entry, -across * slope * ratio)
                for entry, slope, ratio in zip(with_residual, slopes, self._ratio, strict=True)
            ]
        pull = change / residual.variance
        if self.robust and self.likelihood == "marginal":
            # An outlier lies in y, so x takes less of a large residual.
            before, after = (
                densities.student_score(value, residual.variance)
                for value in (residual.value, residual.value + change)
            )
            pull = after - before
        shifts = [0.0 if c is None else pull * c for c in with_residual]
        return row._replace(
            x=tuple(x + shift for x, shift in zip(row.x, shifts, strict=True)),
            y=row.y + change + dot(theta[1 : self.n_mean], shifts),
        )

    def offset(self, sample: Sample) -> ArrayLike:
        if self.likelihood == "york":
            return 0.0
        n, limit = sample.weights.sum(), sample.rows.limit
        measured = n if limit is None else jnp.where(limit == 0, sample.weights, 0).sum()
        offset = 2 * measured * jnp.log(self.scale[-1])
        if self.likelihood == "marginal":
            offset += 2 * n * jnp.log(self.scale[:-1]).sum()
            if not self.widths:
                offset += linear_checks.exact_x_deviance(sample)
        return offset

    # Between coordinates and the user's units

    @property
    def y_scale(self) -> ArrayLike:
        return self.scale[-1]

    @property
    def _ratio(self) -> Array:
        return self.scale[-1] / self.scale[:-1]

    @property
    def _anchor(self) -> Array:
        return jnp.where(self.anchored, self.pivot, 0)

    def _user_slopes(self, theta: Coordinates) -> list[Array]:
        return [b * ratio for b, ratio in zip(theta[1 : self.n_mean], self._ratio, strict=True)]

    def _height(self, theta: Coordinates, scaled_x: Array) -> Array:
        rise = dot(theta[1 : self.n_mean], scaled_x - self._anchor)
        return self.centre[-1] + self.scale[-1] * (theta[0] + rise)

    def mean(self, theta: Coordinates, x: Any) -> Array:
        return self._height(theta, (jnp.stack(x) - self.centre[:-1]) / self.scale[:-1])

    def params(self, theta: Array) -> Array:
        scatter = self.scale[-1] * self.scatter.sd(theta[self.n_mean])
        return jnp.stack([self._height(theta, self.pivot), *self._user_slopes(theta), scatter])

    def coordinates(self, params: Array) -> Array:
        slopes = params[1:-1] / self._ratio
        height = (params[0] - self.centre[-1]) / self.scale[-1]
        height -= jnp.sum(slopes * (self.pivot - self._anchor))
        tau = self.scatter.coordinate((params[-1] / self.scale[-1]) ** 2)
        return jnp.stack([height, *slopes, tau])

    def all_coordinates(self, params: Mapping[str, Array]) -> Array:
        theta = Problem.all_coordinates(self, params)
        if not self.widths:
            return theta
        cov = params["x_cov"] if "x_cov" in params else jnp.square(params["x_width"])
        scale = self.scale[:-1]
        population = linear_starts.population_coordinates(
            (params["x_mean"] - self.centre[:-1]) / scale,
            jnp.atleast_2d(cov) / jnp.outer(scale, scale),
            self.widths,
        )
        return jnp.concatenate([theta, population])

    def pin(self, values: Array) -> Self:
        return Problem.pin(replace(self, anchored=self.anchored | ~jnp.isnan(values[0])), values)

    def edge_variance(self, at: Expansion) -> Array:
        variance = self.scale[-1] ** 2 * self.scatter.sd_variance_at_zero(at.gradient[self.n_mean])
        return jnp.where(np.arange(len(self.names)) == self.n_mean, variance, 0)

    # Steering and judging

    @property
    def gauss_newton_errors(self) -> bool:
        return self.likelihood == "york" and not self.robust

    @property
    def scatter_is_all_noise(self) -> ArrayLike:
        return self.scatter.without_errors & self.free[self.n_mean]

    @property
    def heavy_tailed(self) -> bool:
        return self.robust

    @property
    def least_magnitude(self) -> float:
        return 1.0

    def starts(self, sample: Sample) -> Array:
        through = jnp.append(self.pivot, self.lower[0])
        return linear_starts.starts(
            sample, self.scatter, self.widths, self.lower, self.upper, self.anchored, through
        )

    def starts_needed(self, n: Array) -> ArrayLike:
        return linear_starts.starts_needed(n, self.uneven)

    def reach(self, theta: Array) -> Array:
        index, d = np.arange(len(theta)).reshape(-1, *[1] * (theta.ndim - 1)), len(self.widths)
        first_width = len(self.names) + d
        variances = (index == self.n_mean) | ((index >= first_width) & (index < first_width + d))
        return jnp.where(variances, REACH, 1 + 2 * abs(theta))

    def screen(self, sample: Sample) -> tuple[Array, Array]:
        n, measured, varies = linear_checks.census(sample, self.free[1 : self.n_mean])
        too_few = measured <= self.free[: self.n_mean].sum()
        return self.screened(too_few, (~varies, Status.X_CONSTANT)), n

    def judge(self, theta: Array, curvature: Array) -> tuple[ArrayLike, ArrayLike]:
        free = self.free[1 : self.n_mean]
        lost = jnp.any(free & (abs(theta[1 : self.n_mean]) >= STEEPEST), 0)
        spike = self.scatter.is_spike(curvature[0, 0]) & self.free[self.n_mean]
        for axis, width in enumerate(self.widths, len(self.names)):
            lost |= free.any(0) & (theta[axis + len(self.widths)] <= 0)
            spike |= width.is_spike(curvature[axis, axis])
        return first_failure((lost, Status.SLOPE_NOT_IDENTIFIED)), spike

    def why_stalled(self, theta: Array) -> ArrayLike:
        steep = jnp.any(self.free[1 : self.n_mean] & (abs(theta[1 : self.n_mean]) > RUNAWAY), 0)
        return jnp.where(steep, Status.SLOPE_NOT_IDENTIFIED, Status.NOT_CONVERGED)

    def flags(self, theta: Array, covariance: Array, sample: Sample) -> ArrayLike:
        errors = linear_checks.x_errors(sample)
        slope_variance = jnp.diag(covariance)[1 : self.n_mean]
        weak = self.free[1 : self.n_mean] & (errors.swamp_x | (slope_variance > 1))
        exact = self.scatter.without_errors & (theta[self.n_mean] <= 0)
        return (
            flag_if(exact, Flag.EXACT)
            | flag_if(weak.any(), Flag.BARELY_CONSTRAINED)
            | flag_if(errors.follow_x.any(), Flag.ERRORS_FOLLOW_X)
        )

    def may_have_rivals(self, theta: Array, sample: Sample) -> ArrayLike:
        without_scatter = theta.at[self.n_mean].set(0)
        variances = jax.vmap(lambda row: self.residual(without_scatter, row)[1])(sample.rows)
        return linear_checks.may_have_rivals(sample, variances, self.robust)
