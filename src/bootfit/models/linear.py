"""The mean of a line or plane."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from bootfit.core.data import Data, Sample
from bootfit.core.objective import STATIC, Coordinates, Form
from bootfit.core.parameters import Parameters
from bootfit.core.status import Flag, Status, first_failure, flag_if
from bootfit.models import linear_checks, linear_starts
from bootfit.models.mean import Mean, ScaledMean
from bootfit.models.objective import RegressionObjective
from bootfit.models.rows import Row, dot, inner, variables
from bootfit.models.variance import Variance

#: A scaled slope beyond this is a vertical line.
STEEPEST = 1e6
#: A descent that stalls beyond this scaled slope was on its way there.
RUNAWAY = 100.0


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class LinearMean(Mean):
    """intercept + Σ slope × (x − pivot).

    Parameters
    ----------
    pivot
        Where the intercept is measured: one value, one for each predictor, or a dict.
    predictors
        Names for the slopes. By default the sorted keys of ``data.x``; x1, x2, … for other
        variables; and ``slope`` for a single array, unless this is ().
    """

    pivot: Any = 0.0
    predictors: Any = field(default=None, metadata=STATIC)

    straight = by_records = True
    always_stored = ("likelihood", "fixed", "robust")

    @property
    def parameters(self) -> Parameters:  # type: ignore[override]
        return Parameters.scalars(("intercept", *(self.predictors or ())))

    @property
    def kind(self) -> str:  # type: ignore[override]
        return (
            "line"
            if self.predictors == ("slope",) and not isinstance(self.pivot, Mapping)
            else "plane"
        )

    @property
    def keys(self) -> tuple[str, ...]:  # type: ignore[override]
        return self.predictors

    @property
    def pivots(self) -> dict[str, Any]:
        """By predictor, from one for all, a tuple or a dict."""
        if isinstance(self.pivot, Mapping):
            return {name: self.pivot.get(name, 0.0) for name in self.predictors}
        each = self.pivot if isinstance(self.pivot, tuple) else [self.pivot] * len(self.predictors)
        return dict(zip(self.predictors, each, strict=True))

    def form(self, least_squares: bool, x_errors: bool) -> Form:
        return Form(least_magnitude=1.0)

    def options(self) -> dict[str, Any]:
        return {"pivot": self.pivot, "predictors": self.predictors}

    def settle(self, data: Data, fixed: Mapping[str, Any], batch: tuple[int, ...]) -> Self:
        if self.predictors:
            return self
        numbered = tuple(f"x{k + 1}" for k in range(len(variables(data.x))))
        if self.predictors is None and len(numbered) == 1 and not isinstance(data.x, tuple):
            numbered = ("slope",)
        return replace(
            self, predictors=tuple(sorted(data.x)) if isinstance(data.x, Mapping) else numbered
        )

    def scaled(self, rows: Row, data: Data, fixed: Mapping[str, Any], shift_y: bool) -> ScaledLine:
        d, dtype = len(self.predictors), rows.y.dtype
        centre, scale = lax.stop_gradient(
            _centre_and_scale(jnp.stack([*rows.x, rows.y]), data.weights)
        )
        if not shift_y:
            # A power of two scales counts without rounding them.
            size = jnp.maximum(abs(centre[-1]) + scale[-1], 1)
            centre, scale = (
                centre.at[-1].set(0),
                scale.at[-1].set(jnp.ldexp(1.0, jnp.frexp(size)[1])),
            )
        one_each = not isinstance(self.pivot, Mapping | tuple | list) and np.ndim(self.pivot)
        pivots = variables(list(self.pivot) if one_each else self.pivot, self.predictors, d)
        pivot = jnp.stack([jnp.asarray(0 if p is None else p, dtype) for p in pivots])
        upper = jnp.array([np.inf, *[STEEPEST] * d], dtype)
        errors = sum(
            (rows.cov[k, k] / scale[k] ** 2 for k in range(d + 1) if (k, k) in rows.cov), 0 * rows.y
        )
        return ScaledLine(
            centre=centre,
            scale=scale,
            lower=-upper,
            upper=upper,
            status=jnp.int32(Status.OK),
            pivot=(pivot - centre[:d]) / scale[:d],
            anchored=jnp.asarray(False),
            uneven=errors.max() > 100 * errors.min(),
        )


@jax.tree_util.register_dataclass
@dataclass(frozen=True, kw_only=True)
class ScaledLine(ScaledMean):
    """Each axis is centred on its mean and divided by its standard deviation."""

    #: The pivot, in scaled x.
    pivot: Array
    #: Whether θ[0] is the height at the pivot, as it must be to be pinned, or at the centre.
    anchored: Array
    #: Whether the points' errors differ more than tenfold.
    uneven: Array

    def value(self, theta: Coordinates, x: tuple[Array, ...]) -> Array:
        slopes = self.slopes(theta, x)
        return (theta[0] - inner(slopes, self._anchor)) + inner(slopes, x)

    def slopes(self, theta: Coordinates, x: tuple[Array, ...]) -> Coordinates:
        return tuple(theta[1:])

    def params(self, theta: Array) -> Array:
        height = theta[0] + dot(theta[1:], self.pivot - self._anchor)
        return jnp.append(self.centre[-1] + self.scale[-1] * height, theta[1:] * self._ratio)

    def coordinates(self, params: Array) -> Array:
        slopes = params[1:] / self._ratio
        height = (params[0] - self.centre[-1]) / self.scale[-1]
        return jnp.append(height - jnp.sum(slopes * (self.pivot - self._anchor)), slopes)

    def pin(self, values: Array) -> tuple[Self, Array]:
        free = jnp.isnan(values)
        line = replace(self, anchored=self.anchored | ~free[0])
        return line, jnp.where(free, jnp.nan, line.coordinates(jnp.where(free, 0, values)))

    @property
    def _ratio(self) -> Array:
        return self.scale[-1] / self.scale[:-1]

    @property
    def _anchor(self) -> Array:
        return jnp.where(self.anchored, self.pivot, 0)

    @property
    def _slopes(self) -> slice:
        return slice(1, len(self.lower))

    # Steering and judging

    def scatter_coordinate(self, rows: Row, weights: Array) -> Variance:
        errors = [rows.cov.get((k, k), jnp.zeros_like(weights)) for k in range(len(rows.x) + 1)]
        return Variance.beside(sum(errors, 0 * weights), errors[-1] == 0, weights, self.grain(rows))

    def grain(self, rows: Row) -> Array:
        return 2 * jnp.finfo(rows.y.dtype).eps * jnp.sum(3 + abs(self.centre) / self.scale)

    def starts(self, objective: RegressionObjective, sample: Sample) -> Array:
        return linear_starts.starts(objective, sample, self.anchored, self.pivot)

    def starts_needed(self, objective: RegressionObjective, n: Array) -> ArrayLike:
        if not objective.law.additive or objective.population.mixture is not None:
            return 1 + objective.law.robust
        return linear_starts.starts_needed(n, self.uneven)

    def reach(self, theta: Array) -> Array:
        return 1 + 2 * abs(theta)

    def census(self, sample: Sample, free: Array) -> tuple[Array, Array, ArrayLike]:
        return linear_checks.census(sample, free[self._slopes])

    def judge(
        self, objective: RegressionObjective, theta: Array, curvature: Array
    ) -> tuple[ArrayLike, ArrayLike]:
        free, scatter, widths = objective.free, objective.scatter, objective.population.widths
        widths = widths if objective.population.mixture is None else ()
        lost = jnp.any(free[self._slopes] & (abs(theta[self._slopes]) >= STEEPEST), 0)
        spike = scatter is not None and scatter.is_spike(curvature[0, 0]) & free[objective.n_mean]
        for axis, width in enumerate(widths, objective.parameters.size):
            lost |= free[self._slopes].any(0) & (theta[axis + len(widths)] <= 0)
            spike |= width.is_spike(curvature[axis, axis])
        return first_failure((lost, Status.SLOPE_NOT_IDENTIFIED)), spike

    def why_stalled(self, theta: Array, free: Array) -> ArrayLike:
        steep = jnp.any(free[self._slopes] & (abs(theta[self._slopes]) > RUNAWAY), 0)
        return jnp.where(steep, Status.SLOPE_NOT_IDENTIFIED, Status.NOT_CONVERGED)

    def flags(self, objective: RegressionObjective, covariance: Array, sample: Sample) -> ArrayLike:
        errors, free = linear_checks.x_errors(sample), objective.free
        weak = free[self._slopes] & (errors.swamp_x | (jnp.diag(covariance)[self._slopes] > 1))
        follow = flag_if(errors.follow_x.any() & objective.assumes_x, Flag.ERRORS_FOLLOW_X)
        return flag_if(weak.any(), Flag.BARELY_CONSTRAINED) | follow

    def may_have_rivals(
        self, objective: RegressionObjective, theta: Array, sample: Sample
    ) -> ArrayLike:
        if not objective.law.additive or objective.population.mixture is not None:
            return False
        if objective.scatter is not None:
            theta = theta.at[objective.n_mean].set(0)
        variances = jax.vmap(lambda row: objective.residual(theta, row)[1])(sample.rows)
        return linear_checks.may_have_rivals(sample, variances, objective.law.robust)


def _centre_and_scale(values: Array, weights: Array) -> tuple[Array, Array]:
    share = weights / jnp.where(weights.sum() > 0, weights.sum(), 1)
    # Measuring from one of the rows keeps a constant column's spread at exactly 0.
    origin = values[:, jnp.argmax(weights)]
    centre = origin + jnp.sum((values - origin[:, None]) * share, 1)
    spread = jnp.sum(abs(values - centre[:, None]) * share, 1)
    unit = jnp.where(spread > 0, spread, jnp.where(centre == 0, 1, abs(centre)))
    variance = jnp.sum(((values - centre[:, None]) / unit[:, None]) ** 2 * share, 1)
    return centre, unit * jnp.where(variance > 0, jnp.sqrt(variance), 1)
