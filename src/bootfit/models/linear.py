"""Lines and planes with errors on every axis and intrinsic scatter."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bootfit.core.data import Data, Sample
from bootfit.core.problem import STATIC
from bootfit.core.status import Status, first_failure
from bootfit.errors import InputError
from bootfit.models.linear_likelihood import LIKELIHOODS, Point
from bootfit.models.linear_problem import STEEPEST, LinearProblem
from bootfit.models.parameters import check_names, in_order
from bootfit.models.variance import Variance

#: As the true x narrows, the slope steepens along a valley that is straight only in log w.
WIDTH_GRAIN = 1e-4
NO_UNCERTAINTY = (
    "with no scatter and no errors the points have no uncertainty; give yerr, "
    "or leave the scatter free for an ordinary least-squares fit"
)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Plane:
    """y = intercept + Σ slope × (x − pivot) ± scatter.

    Parameters
    ----------
    likelihood
        ``"marginal"``, ``"vertical"``, ``"orthogonal"`` or ``"york"``.
    predictors
        Names for the slopes. By default the sorted keys of ``data.x``, or x1, x2, ….
    pivot
        Where the intercept is measured: one value, one for each predictor, or a dict.
    fixed
        Parameter values to hold, by name.
    robust
        Use Student-t residuals with 4 degrees of freedom.
    """

    likelihood: str = field(default="marginal", metadata=STATIC)
    predictors: tuple[str, ...] = field(default=(), kw_only=True, metadata=STATIC)
    pivot: Any = 0.0
    fixed: Mapping[str, Any] | None = None
    robust: bool = field(default=False, metadata=STATIC)

    @property
    def names(self) -> tuple[str, ...]:
        return ("intercept", *self.predictors, "scatter")

    def bind(self, data: Data) -> Self:
        if self.likelihood not in LIKELIHOODS:
            raise InputError(
                f"likelihood must be one of {', '.join(LIKELIHOODS)}; got {self.likelihood!r}"
            )
        if self.likelihood == "york" and (data.upper is not None or data.lower is not None):
            raise InputError("york is a χ², which has no place for limits; use another likelihood")
        errors = jax.tree.leaves((data.xerr, data.yerr, data.rho))
        if data.cov is not None and errors:
            raise InputError("cov holds all the errors; give it without xerr, yerr and rho")
        if self.likelihood == "york" and data.cov is None and not errors:
            raise InputError(NO_UNCERTAINTY)
        model = self if self.predictors else replace(self, predictors=_default_names(data.x))
        check_names("fixed", self.fixed, model.names)
        return model

    def standardise(self, data: Data) -> tuple[LinearProblem, Sample]:
        weights, d = data.weights, len(self.predictors)
        values = jnp.stack([*self._by_axis(data.x), data.y])
        error_cov = self._error_cov(data)
        centre, scale = lax.stop_gradient(_centre_and_scale(values, weights))
        scaled = (values - centre[:, None]) / scale[:, None]
        cov = {(i, j): entry / (scale[i] * scale[j]) for (i, j), entry in error_cov.items()}
        point = Point(tuple(scaled[:d]), scaled[d], cov, _limit_signs(data))

        zero = jnp.zeros_like(weights)
        errors = lax.stop_gradient([cov.get((k, k), zero) for k in range(d + 1)])
        grain = 2 * jnp.finfo(zero.dtype).eps * jnp.sum(3 + abs(centre) / scale)
        known = lax.stop_gradient(weights)
        combined = sum(errors, zero)
        scatter = Variance.beside(combined, errors[d] == 0, known, grain)
        fits_x = self.likelihood == "marginal" and any(i < d for i, _ in cov)
        widths = [
            Variance.beside(e, e == 0, known, grain).finer(WIDTH_GRAIN)
            for e in errors[:d]
            if fits_x
        ]

        lower, upper = jnp.asarray(_bounds(d, len(widths)), zero.dtype)
        pivot = jnp.stack([jnp.asarray(0 if p is None else p, zero.dtype) for p in self._pivots()])
        problem = LinearProblem(
            names=self.names,
            lower=lower,
            upper=upper,
            status=jnp.int32(Status.OK),
            rounding=jnp.zeros((), zero.dtype),
            likelihood=self.likelihood,
            robust=self.robust,
            centre=centre,
            scale=scale,
            pivot=(pivot - centre[:d]) / scale[:d],
            anchored=jnp.asarray(False),
            uneven=combined.max() > 100 * combined.min(),
            scatter=scatter,
            widths=tuple(widths),
        )
        fixed = {**(self.fixed or {}), **({"scatter": 0} if self.likelihood == "york" else {})}
        pins = in_order(fixed, self.names, jnp.nan, zero)
        impossible = (pins[-1] < 0) | ((pins[-1] == 0) & scatter.without_errors)
        problem = problem.failing_with(first_failure((impossible, Status.BAD_INPUT)))
        return problem.pin(pins), Sample(point, weights)

    def _by_axis(self, entry: Any) -> list[Any]:
        """One (N,) array, or None, for each predictor."""
        if isinstance(entry, Mapping):
            return [entry.get(name) for name in self.predictors]
        if isinstance(entry, tuple | list):
            return list(entry)
        return [entry] * len(self.predictors) if jnp.ndim(entry) < 2 else list(entry.T)

    def _pivots(self) -> list[Any]:
        one_each = not isinstance(self.pivot, Mapping | tuple | list) and jnp.ndim(self.pivot)
        return list(self.pivot) if one_each else self._by_axis(self.pivot)

    def _error_cov(self, data: Data) -> dict[tuple[int, int], Array]:
        axes = range(len(self.predictors) + 1)
        if data.cov is not None:
            return {(i, j): data.cov[:, i, j] for i in axes for j in axes[i:]}
        xerr = [None] * len(self.predictors) if data.xerr is None else self._by_axis(data.xerr)
        errors = [*xerr, data.yerr]
        cov = {(k, k): error**2 for k, error in enumerate(errors) if error is not None}
        if data.rho is not None:
            if len(errors) != 2 or len(cov) != 2:
                raise InputError("rho needs one predictor, xerr and yerr; otherwise give cov")
            cov[0, 1] = data.rho * errors[0] * errors[1]
        return cov


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Line(Plane):
    """y = intercept + slope × (x − pivot) ± scatter: a ``Plane`` with one predictor."""

    predictors: tuple[str, ...] = field(default=("slope",), kw_only=True, metadata=STATIC)


def _default_names(x: Any) -> tuple[str, ...]:
    if isinstance(x, Mapping):
        return tuple(sorted(x))
    count = len(x) if isinstance(x, tuple | list) else (*np.shape(x), 1)[1]
    return tuple(f"x{k + 1}" for k in range(count))


def _centre_and_scale(values: Array, weights: Array) -> tuple[Array, Array]:
    share = weights / jnp.where(weights.sum() > 0, weights.sum(), 1)
    # Measuring from one of the rows keeps a constant column's spread at exactly 0.
    origin = values[:, jnp.argmax(weights)]
    centre = origin + jnp.sum((values - origin[:, None]) * share, 1)
    spread = jnp.sum(abs(values - centre[:, None]) * share, 1)
    unit = jnp.where(spread > 0, spread, jnp.where(centre == 0, 1, abs(centre)))
    variance = jnp.sum(((values - centre[:, None]) / unit[:, None]) ** 2 * share, 1)
    return centre, unit * jnp.where(variance > 0, jnp.sqrt(variance), 1)


def _limit_signs(data: Data) -> Array | None:
    if data.upper is None and data.lower is None:
        return None
    upper, lower = (0 if m is None else m.astype(data.y.dtype) for m in (data.upper, data.lower))
    return jnp.asarray(upper - lower)


def _bounds(n_slopes: int, n_widths: int) -> np.ndarray:
    anything, slope, variance = (-np.inf, np.inf), (-STEEPEST, STEEPEST), (0, np.inf)
    line = [anything, *[slope] * n_slopes, variance]
    correlations = [anything] * (n_widths * (n_widths - 1) // 2)
    return np.array([*line, *[anything] * n_widths, *[variance] * n_widths, *correlations]).T
