"""The likelihood of one row of a regression, in scaled coordinates.

θ holds the mean's coordinates, then the scatter's if there is one, then the population's.
"""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array, lax

from bootfit.core.objective import STATIC, Coordinates, Objective
from bootfit.models import truncation
from bootfit.models.adjusted import adjusted_x
from bootfit.models.correlation import Correlation
from bootfit.models.elementary import log, reciprocal, sqrt
from bootfit.models.error_laws import TruePoint
from bootfit.models.mean import ScaledMean
from bootfit.models.noise import Noise, Outcome
from bootfit.models.population import Population
from bootfit.models.rows import Row, add, dot, of_either, projected_errors
from bootfit.models.variance import Variance


class Misfit(NamedTuple):
    """One row's share of χ², and the rest of −2 log p(y | x) in the user's units."""

    squared: Array
    rest: Array


class Tangent(NamedTuple):
    """The mean about one row, taken as straight."""

    #: Its value at the observed x.
    mean: Array
    slopes: Coordinates
    #: What the errors give the variance of r = y − mean, and its covariance with each x.
    errors: Array | None
    with_residual: list[Any]


class Reference(NamedTuple):
    """A point, with the mean in whose coordinates it lies."""

    mean: ScaledMean
    theta: Coordinates


@dataclass(frozen=True, kw_only=True)
class RowLikelihood(Objective):
    mean: ScaledMean
    law: Noise = field(metadata=STATIC)
    #: What is assumed of the true x: one of ``combinations.LIKELIHOODS``.
    likelihood: str = field(metadata=STATIC)
    #: Whether a curve's tangent is taken at the adjusted x, and not at the observed one.
    adjusts: bool = field(metadata=STATIC)
    scatter: Variance | None
    population: Population
    correlation: Correlation | None = None
    #: The conditional score's reference, and one that it is held at unless that is NaN.
    reference: Reference | None = None
    held: Reference | None = None
    #: How many derivatives of the adjusted x are exact, if more than a solve needs.
    order: int | None = field(default=None, metadata=STATIC)

    def deviance(self, theta: Coordinates, row: Row) -> Array:
        if self.population.mixture is not None:
            tether = self.population.tether(theta[self.parameters.size :])
            return (
                of_either(*(of_y + of_x for of_y, of_x in self._by_component(theta, row))) + tether
            )
        outcome, rest = self._given_x(theta, row, only_deviance=True)
        deviance = add(self._y_deviance(theta, outcome, row, self.likelihood != "york"), rest)
        if self.likelihood == "orthogonal":
            slopes = self._user_slopes(theta, row)
            deviance -= jnp.log1p(dot(slopes, slopes))
        return deviance

    def _y_deviance(
        self, theta: Coordinates, outcome: Outcome, row: Row, normalised: bool = True
    ) -> Array:
        deviance = self.law.deviance(outcome)
        if normalised and self.law.additive:
            deviance += log(outcome.variance)
        if row.window is not None:
            of_y = self._variance(theta, row.y_variance) if self.population.exists else None
            return deviance + truncation.deviance(self.law, outcome, self._window(row), of_y)
        if row.limit is None:
            return deviance
        return jnp.where(row.limit == 0, deviance, self.law.limit_deviance(outcome, row.limit))

    def _window(self, row: Row) -> truncation.Window:
        return jax.tree.map(
            lambda end: end if self.law.additive else end * self.y_scale, row.window
        )

    # y about its mean

    def _tangent(self, at: Reference, row: Row, x: tuple[Array, ...] | None) -> Tangent:
        """At ``x``, or if that is None at the row's own."""
        mean, own = at.mean, at.theta[: self.n_mean]
        if self.correlation is not None and row.mode is not None:
            value = self.correlation.mean_of(mean, own, row)
        else:
            value = mean.value(own, x or row.x)
        if not row.has_x_errors:
            return Tangent(value, (), row.y_variance, [])
        slopes = mean.slopes(own, x or row.x)
        if x is not None:
            value += dot(slopes, (seen - true for seen, true in zip(row.x, x, strict=True)))
        return Tangent(value, slopes, *projected_errors(row, slopes))

    def _adjusted(self, at: Reference, row: Row) -> tuple[Array, ...] | None:
        if not self.adjusts:
            return None
        variance = self._variance(at.theta, add(row.y_variance, jnp.zeros_like(row.y)))
        if self.law.robust:  # an outlier lies in y, and must not drag its x along the curve
            seen = self._outcome(at.theta, self._tangent(at, row, None), row)
            variance += seen.variance * jnp.maximum(1 / self.law.weight(seen) - 1, 0)
        # A distance is least at the adjusted x, which makes up for one order.
        order = self.order or 1 + self.form.has_reference
        return adjusted_x(at.mean, at.theta[: self.n_mean], row, variance, order)

    def _variance(self, theta: Coordinates, errors: Array | None) -> Any:
        return add(self.scatter and self.scatter.at(theta[self.n_mean]), errors)

    def _outcome(self, theta: Coordinates, tangent: Tangent, row: Row) -> Outcome:
        variance = self._variance(theta, tangent.errors)
        y, mean = (v if self.law.additive else v * self.y_scale for v in (row.y, tangent.mean))
        variance = self.law.variance(mean, jnp.ones_like(y) if variance is None else variance)
        return Outcome(y, mean, y - mean, variance)

    def _about_mean(self, theta: Coordinates, row: Row) -> tuple[Outcome, Tangent]:
        """r = y − f(x) with V = σ² + nᵀCn."""
        at = Reference(self.mean, theta)
        tangent = self._tangent(at, row, self._adjusted(at, row))
        return self._outcome(theta, tangent, row), tangent

    # What is assumed of the true x

    def _given_x(
        self, theta: Coordinates, row: Row, only_deviance: bool = False
    ) -> tuple[Outcome, Array | None]:
        """The outcome whose likelihood counts, and the rest of the row's deviance."""
        if self.form.has_reference:
            return self._conditional(theta, row, only_deviance)
        outcome, tangent = self._about_mean(theta, row)
        if not self.population.exists:
            return outcome, None
        own = theta[self.parameters.size :]
        return self.population.given_x(own, row, outcome, tangent.with_residual)

    def _by_component(self, theta: Coordinates, row: Row) -> list[tuple[Array, Array]]:
        """The deviances of y and of x, for each component of the mixture."""
        outcome, tangent = self._about_mean(theta, row)
        own = theta[self.parameters.size :]
        parts = self.population.by_component(own, row, outcome, tangent.with_residual)
        return [(self._y_deviance(theta, given, row), of_x) for given, of_x in parts]

    def _conditional(
        self, theta: Coordinates, row: Row, only_deviance: bool
    ) -> tuple[Outcome, Array | None]:
        """The conditional score, as the likelihood of r √(Ṽ/V) with the variance σ² + ñᵀCñ.

        A tilde marks the reference's values, and V has the reference's scatter. At the reference,
        the gradient is that of r²/V in the mean, and of log V + r²/V in the scatter.
        """
        at = self.reference or lax.stop_gradient(self._followed(theta))
        x = self._adjusted(at, row)
        there, here = (self._tangent(p, row, x) for p in (at, Reference(self.mean, theta)))
        before, now = (self._outcome(at.theta, tangent, row) for tangent in (there, here))
        shrinkage = before.variance * reciprocal(now.variance)
        outcome = now._replace(variance=self._variance(theta, there.errors))
        if only_deviance and self.is_normal:  # the same, without a square root
            return outcome, self.law.deviance(outcome) * (shrinkage - 1)
        outcome = outcome.with_residual(now.residual * sqrt(shrinkage))
        if not self.law.robust:
            return outcome, None
        # By Stein's lemma the pull ψ meets x's noise as ψ′ does, whatever the outliers are. This
        # term puts ψ′ in the place of ψ r / V, which is right only for normal noise.
        pull, bend = self._pull_and_bend(before)
        return outcome, (pull * before.residual - bend * before.variance) * (1 - shrinkage)

    def _pull_and_bend(self, outcome: Outcome) -> tuple[Array, Array]:
        return jax.value_and_grad(self.law.pull)(outcome.residual, outcome.variance)

    def _followed(self, theta: Coordinates) -> Reference:
        if self.held is None:
            return Reference(self.mean, theta)
        held = jnp.asarray(self.held.theta) if isinstance(theta, Array) else tuple(self.held.theta)
        own = theta if isinstance(theta, Array) else tuple(theta)
        return self.held._replace(
            theta=jax.tree.map(lambda h, t: jnp.where(jnp.isnan(h), t, h), held, own)
        )

    def about(self, theta: Coordinates) -> Self:
        if not self.form.has_reference or self.reference is not None:
            return self
        return replace(self, reference=self._followed(theta))

    def fully_differentiable(self) -> Self:
        return replace(self, order=3) if self.adjusts else self

    def referred_to(self, reference: Array) -> Self:
        if not self.form.has_reference:
            return self
        return replace(self, held=Reference(self.mean, reference))

    def _excess(self, theta: Array, reference: Array, row: Row) -> Array:
        """Its Hessian in θ is what x's noise adds to half the variance of the row's gradient."""
        x = self._adjusted(Reference(self.mean, reference), row)
        there, here = (self._tangent(Reference(self.mean, p), row, x) for p in (reference, theta))
        outcome = self._outcome(reference, there, row)
        pull, bend = self._pull_and_bend(outcome)
        turn = [b - a for a, b in zip(there.slopes, here.slopes, strict=True)]
        axes = range(len(turn))
        spread = dot(turn, (dot((row.error_cov(i, j) for j in axes), turn) for i in axes))
        along = bend**2 if self.law.robust else -(pull**2) / outcome.variance
        return pull**2 * spread + along * dot(there.with_residual, turn) ** 2

    def scores(self, theta: Coordinates, row: Row) -> tuple[Array, ...]:
        """Their curvature is that of reweighted least squares, with Fisher's for the variance."""
        outcome = self.outcome(theta, row)
        if self.form.least_squares:
            return (outcome.z,)
        still = lax.stop_gradient(outcome)
        weight, z = self.law.weight(still), still._replace(residual=outcome.residual).z
        of_variance = log(outcome.variance) * 0.5**0.5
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

    # One row beside the fit

    def outcome(self, theta: Coordinates, row: Row) -> Outcome:
        return self._given_x(theta, row)[0]

    def residual(self, theta: Coordinates, row: Row) -> tuple[Array, Array]:
        return self.outcome(theta, row)[2:]

    def user_residual(self, theta: Coordinates, row: Row) -> Array:
        """Observed minus fitted, in the units of y."""
        return (row.y - self.mean.value(theta[: self.n_mean], row.x)) * self.y_scale

    def true_point(self, theta: Coordinates, row: Row) -> TruePoint:
        outcome, tangent = self._about_mean(theta, row)
        doubts, x_shares = ([jnp.zeros_like(row.y)] * (len(row.x) + 1) for _ in range(2))
        if not row.has_x_errors:
            return TruePoint((*row.x, tangent.mean), tuple(doubts), tuple(x_shares))
        pull = self.law.pull(outcome.residual, outcome.variance)
        pull = pull if row.limit is None else jnp.where(row.limit == 0, pull, 0)
        shifts = [dot([-pull], [share]) for share in tangent.with_residual]
        for k, share in enumerate(tangent.with_residual):
            if share is not None:
                x_shares[k] = share**2 / outcome.variance / (row.cov[k, k] + (row.cov[k, k] == 0))
                variance = row.cov[k, k] * (1 - x_shares[k])
                doubts[k] = jnp.sqrt(jnp.where(variance > 0, variance, 1)) * (variance > 0)
        values = (*map(add, row.x, shifts, strict=True), tangent.mean + dot(tangent.slopes, shifts))
        return TruePoint(values, tuple(doubts), tuple(x_shares))

    def misfit(self, theta: Coordinates, row: Row) -> Misfit:
        outcome, side = self.outcome(theta, row), 0 if row.limit is None else row.limit
        constant = self.law.constant(outcome.y) + 2 * jnp.log(self.y_scale) * self.law.additive
        plain = row.limit is None and row.window is None and self.population.mixture is None
        if self.is_normal and plain:
            return Misfit(outcome.z**2, jnp.log(outcome.variance) + constant)
        if row.window is None:
            squared = self.law.squared_score(outcome, side)
        else:
            squared = truncation.squared_score(self.law, outcome, self._window(row))
        if self.population.mixture is None:
            whole = self._y_deviance(theta, outcome, row)
        else:
            parts = self._by_component(theta, row)
            whole = of_either(*map(sum, parts)) - of_either(*(of_x for _, of_x in parts))
        return Misfit(squared, whole + jnp.where(side == 0, constant, 0) - squared)

    def noise(self, theta: Coordinates, row: Row) -> tuple[Array, Array]:
        return self._about_mean(theta, row)[0][2:]

    def draw(self, theta: Coordinates, row: Row, tail: Array, above: Array) -> Array:
        return self.law.draw(self._about_mean(theta, row)[0], tail, above)

    def move(self, theta: Coordinates, row: Row, change: Array) -> Row:
        outcome, tangent = self._about_mean(theta, row)
        with_residual = tangent.with_residual
        if self.likelihood == "orthogonal" and self.scatter is not None and row.mode is None:
            # This scatter lies across the line, so it moves x too.
            slopes, scale = self._user_slopes(theta, row), self.mean.scale
            across = self.scatter.at(theta[self.n_mean]) / (1 + dot(slopes, slopes))
            shares = (-across * b * scale[-1] / scale[k] for k, b in enumerate(slopes))
            with_residual = list(
                map(add, with_residual or [None] * len(slopes), shares, strict=True)
            )
        if self.likelihood == "vertical" or not with_residual:
            return row._replace(y=row.y + (change if self.law.additive else change / self.y_scale))
        # x has its share of the noise: slide the point, keeping its place along the mean.
        pull = change / outcome.variance
        if self.law.robust and self.likelihood not in ("york", "orthogonal"):
            # An outlier lies in y, so x takes less of a large residual.
            pull = self.law.pull(outcome.residual + change, outcome.variance)
            pull -= self.law.pull(outcome.residual, outcome.variance)
        shifts = [dot([pull], [share]) for share in with_residual]
        moved = row._replace(x=tuple(map(add, row.x, shifts, strict=True)))
        if self.adjusts:
            return moved._replace(y=row.y + change + dot(tangent.slopes, shifts))
        mean = self._tangent(Reference(self.mean, theta), moved, None).mean
        return moved._replace(y=mean + outcome.residual + change)

    @property
    def y_scale(self) -> Array:
        return self.mean.scale[-1]

    @property
    def is_normal(self) -> bool:
        return self.law.additive and not self.law.robust

    def _user_slopes(self, theta: Coordinates, row: Row) -> list[Array]:
        slopes = self.mean.slopes(theta[: self.n_mean], row.x)
        return [b * (self.y_scale / self.mean.scale[k]) for k, b in enumerate(slopes)]
