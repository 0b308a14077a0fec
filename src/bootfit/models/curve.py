"""Any function of x, with y errors, x errors to first order, and intrinsic scatter."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from bootfit.core.data import Data, Sample, float_type
from bootfit.core.problem import STATIC, Coordinates, Expansion
from bootfit.core.status import Flag, Status, first_failure, flag_if
from bootfit.errors import InputError
from bootfit.models.parameters import in_order
from bootfit.models.tracing import WRONG_SHAPE, trace
from bootfit.models.user import ATTEMPTS, UserModel, UserProblem
from bootfit.models.variance import REACH, Variance

#: Rows on which a function is tried all at once; no array of its own is likely to have this length.
PROBE_ROWS = 47
_ALONG_AN_AXIS = ("cum", "sort", "rev", "fft", "conv_", "gather", "dot_general", "iota")


class Measurement(NamedTuple):
    x: Any
    y: Array
    #: One for each variable of x, or None where it has no error.
    x_variance: tuple[Array | None, ...] | None
    y_variance: Array | None


@jax.tree_util.register_dataclass
@dataclass(frozen=True, kw_only=True)
class CurveProblem(UserProblem):
    """Σ r²/V with V = dy² + (f′ dx)², which is orthogonal distance regression to first order."""

    @property
    def n_mean(self) -> int:
        return len(self.names)

    def mean(self, theta: Coordinates, x: Any) -> Array:
        return self.function(tuple(theta[: self.n_mean]), tuple(x)).astype(self.lower.dtype)

    def residual(self, theta: Coordinates, row: Measurement) -> tuple[Array, Array]:
        variance = self._error_variance(theta, row) if self.has_errors else jnp.ones_like(row.y)
        return row.y - self.mean(theta, row.x), variance

    def _pulls(self, theta: Coordinates, row: Measurement) -> list[tuple[Array, Any]]:
        """∂f/∂x with the variance of that x, for each variable."""
        slopes = jax.jacfwd(lambda x: self.mean(theta, x))(row.x)
        return list(zip(slopes, row.x_variance or (), strict=False))

    def _error_variance(self, theta: Coordinates, row: Measurement) -> Array:
        variance = jnp.zeros_like(row.y) if row.y_variance is None else row.y_variance
        if row.x_variance is not None:
            variance += sum(slope**2 * v for slope, v in self._pulls(theta, row) if v is not None)
        return variance

    def deviance(self, theta: Coordinates, row: Measurement) -> Array:
        residual, variance = self.residual(theta, row)
        return residual**2 / variance

    def move(self, theta: Coordinates, row: Measurement, change: Array) -> Measurement:
        if row.x_variance is None or not self.gauss_newton_errors:
            return row._replace(y=row.y + change)
        # x takes its share of the change, so the point keeps its place along the curve.
        residual, variance = self.residual(theta, row)
        x = tuple(
            value if v is None else value - change * slope * v / variance
            for value, (slope, v) in zip(row.x, self._pulls(theta, row), strict=True)
        )
        return row._replace(x=x, y=self.mean(theta, x) + residual + change)

    @property
    def gauss_newton_search(self) -> bool:
        return True

    @property
    def gauss_newton_errors(self) -> bool:
        return True

    @property
    def one_sided(self) -> ArrayLike:
        return np.arange(len(self.names)) >= self.n_mean


@jax.tree_util.register_dataclass
@dataclass(frozen=True, kw_only=True)
class ScatteredCurveProblem(CurveProblem):
    """Σ log V + r²/V with σ² added to V. The last coordinate is the scatter's."""

    scatter: Variance

    @property
    def n_mean(self) -> int:
        return len(self.names) - 1

    def residual(self, theta: Coordinates, row: Measurement) -> tuple[Array, Array]:
        variance = self._error_variance(theta, row) + self.scatter.at(theta[-1])
        return row.y - self.mean(theta, row.x), variance

    def deviance(self, theta: Coordinates, row: Measurement) -> Array:
        residual, variance = self.residual(theta, row)
        return jnp.log(variance) + residual**2 / variance

    def scores(self, theta: Coordinates, row: Measurement) -> tuple[Array, ...]:
        """Their Gauss–Newton curvature is the Fisher information."""
        residual, variance = self.residual(theta, row)
        return residual / jnp.sqrt(lax.stop_gradient(variance)), jnp.log(variance) / 2**0.5

    def params(self, theta: Array) -> Array:
        return theta.at[-1].set(self.scatter.sd(theta[-1]))

    def coordinates(self, params: Array) -> Array:
        return params.at[-1].set(self.scatter.coordinate(params[-1] ** 2))

    def edge_variance(self, at: Expansion) -> Array:
        return jnp.where(self.one_sided, self.scatter.sd_variance_at_zero(at.gradient[-1]), 0)

    def starts(self, sample: Sample) -> Array:
        """Each attempt begins with all the misfit as scatter, except the second, with none."""
        residuals = jax.vmap(lambda row: self.residual(self.start, row)[0])(sample.rows)
        tau = self.scatter.coordinate(jnp.average(residuals**2, weights=sample.weights))
        return CurveProblem.starts(self, sample).at[:, -1].set(tau * (np.arange(ATTEMPTS) != 1))

    def starts_needed(self, n: Array) -> ArrayLike:
        return jnp.where(self.scatter.without_errors, 1, 2)

    def may_have_rivals(self, theta: Array, sample: Sample) -> ArrayLike:
        return ~self.scatter.without_errors & (sample.weights.sum() < 200)

    def reach(self, theta: Array) -> Array:
        return CurveProblem.reach(self, theta).at[-1].set(REACH)

    def flags(self, theta: Array, covariance: Array, sample: Sample) -> ArrayLike:
        return flag_if(self.scatter.without_errors & (theta[-1] <= 0), Flag.EXACT)

    @property
    def gauss_newton_errors(self) -> bool:
        return False

    @property
    def scatter_is_all_noise(self) -> ArrayLike:
        return self.scatter.without_errors & self.free[-1]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Curve(UserModel):
    """y = ``function(x, **params)``.

    ``start`` and ``fixed`` map parameter names to values, and ``bounds`` to (low, high).
    For several variables, ``data.x`` is a dict, which the function receives as one, or a tuple
    or (N, D) array, which it receives as a vector. ``scatter`` adds a parameter of that name.
    """

    scatter: bool = field(default=False, metadata=STATIC)

    def _own(self, names: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(name for name in names if not (self.scatter and name == "scatter"))

    @property
    def names(self) -> tuple[str, ...]:
        return self.order + ("scatter",) * self.scatter

    def call(self, values: tuple[Array, ...], variables: tuple[Array, ...], layout: Any) -> Array:
        """The user's function, given x laid out like ``layout``."""
        if isinstance(layout, Mapping):
            x: Any = dict(zip(sorted(layout), variables, strict=True))
        else:
            several = isinstance(layout, tuple | list) or np.ndim(layout) > 1
            x = jnp.stack(variables) if several else variables[0]
        signature = inspect.signature(self.function.function)  # type: ignore[attr-defined]
        if any(p.kind == p.VAR_POSITIONAL for p in signature.parameters.values()):
            return self.function(x, *values)
        named = dict(zip(self.order, values, strict=True))
        try:
            signature.bind(x, **named)
        except TypeError as error:
            raise InputError(
                f"start and fixed must name the function's parameters after x, {signature}: {error}"
            ) from None
        return self.function(x, **named)

    def bind(self, data: Data) -> Self:
        if self.is_bound:
            return self
        if any(entry is not None for entry in (data.rho, data.cov, data.upper, data.lower)):
            raise InputError("a curve takes no correlations or limits; see models.Likelihood")
        x = (jax.ShapeDtypeStruct((), float_type(data)),) * len(_variables(data.x, data.x))
        bound = self._bound(data, lambda values, x: self.call(values, x, data.x), x)
        if self._mixes_rows(bound.function, data):
            raise InputError(
                "f's value at one x depends on the other points, as with x.mean(), a cumulative "
                "sum or a convolution; work such terms out beforehand and pass them as variables"
            )
        return bound

    def _mixes_rows(self, of_row: Callable[..., Any], data: Data) -> bool:
        """Whether the function gives another answer for the rows together than one by one."""
        variables, dtype = _variables(data.x, data.x), float_type(data)
        shapes = (
            (jax.ShapeDtypeStruct((), dtype),) * len(self.order),
            (jax.ShapeDtypeStruct((PROBE_ROWS,), dtype),) * len(variables),
        )
        try:
            whole = trace(lambda values, x: self.call(values, x, data.x), *shapes)
        except WRONG_SHAPE:
            return False
        if whole.shape != (PROBE_ROWS,) or not any(map(_may_mix_rows, whole.equations)):
            return False
        given = {**self.start, **(self.fixed or {})}
        inputs = ([given[name] for name in self.order], variables, whole.closed_over)
        if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(inputs)):
            return True
        rows = np.linspace(0, len(variables[0]) - 1, PROBE_ROWS).astype(int)
        x = tuple(np.asarray(variable)[rows] for variable in variables)
        # Nudged, because a start of 0 could hide the very term that mixes rows.
        values = tuple(1.01 * np.ravel(value)[0] + 0.01 for value in inputs[0])
        with jax.ensure_compile_time_eval():
            together, apart = whole(values, x), jax.vmap(of_row, (None, 0))(values, x)
        size = np.nan_to_num(np.abs(apart)).max()
        tolerance = np.finfo(dtype).eps ** 0.5
        return not np.allclose(together, apart, tolerance, tolerance * size, equal_nan=True)

    def standardise(self, data: Data) -> tuple[CurveProblem, Sample]:
        weights = data.weights
        xerr = None if data.xerr is None else _variables(data.xerr, data.x)
        x_variance, y_variance = jax.tree.map(jnp.square, (xerr, data.yerr))
        row = Measurement(_variables(data.x, data.x), data.y, x_variance, y_variance)
        fields = self._fields(weights)
        fields["has_errors"] = xerr is not None or data.yerr is not None
        y, known = lax.stop_gradient((data.y, weights))
        errors = lax.stop_gradient(jnp.zeros_like(y) if y_variance is None else y_variance)
        grain = 4 * jnp.finfo(y.dtype).eps * abs(y)
        if not self.scatter:
            scale = jnp.where(errors > 0, errors, jnp.inf) if fields["has_errors"] else 1
            fields["rounding"] = jnp.sum(known * grain**2 / scale)
            return CurveProblem(**fields), Sample(row, weights)

        if xerr is not None:
            # Without y errors the scatter's coordinate still needs a scale.
            errors = jnp.where(errors > 0, errors, 1e-4 * jnp.var(y))
        scatter = Variance.beside(errors, errors == 0, known, grain.max())
        for name, value in (("lower", 0.0), ("upper", jnp.inf), ("start", 0.0)):
            fields[name] = jnp.append(fields[name], jnp.asarray(value, y.dtype))
        problem = ScatteredCurveProblem(**fields, scatter=scatter)
        pins = in_order(self.fixed, self.names, jnp.nan, y)
        problem = problem.failing_with(first_failure((pins[-1] < 0, Status.BAD_INPUT)))
        return problem.pin(pins), Sample(row, weights)


def _may_mix_rows(equation: Any) -> bool:
    into, out = (
        [PROBE_ROWS in v.aval.shape for v in side] for side in (equation.invars, equation.outvars)
    )
    return any(into + out) and (not all(out) or equation.primitive.name.startswith(_ALONG_AN_AXIS))


def _variables(entry: Any, layout: Any) -> tuple[Any, ...]:
    """``entry`` as one array, or None, for each variable of an x laid out like ``layout``."""
    if isinstance(entry, Mapping):
        return tuple(entry.get(name) for name in sorted(layout))
    if isinstance(entry, tuple | list):
        return tuple(entry)
    if np.ndim(entry) > 1:
        return tuple(entry.T)
    return (entry,) * (1 if entry is layout else len(_variables(layout, layout)))
