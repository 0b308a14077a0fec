"""A user's function as a mean: evaluated row by row where that gives the same, and else whole."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from bootfit.core import compiler
from bootfit.core.data import Data, Sample, float_type
from bootfit.core.objective import STATIC, Coordinates, Form
from bootfit.core.status import Status
from bootfit.core.sums import MOST_UNROLLED
from bootfit.errors import InputError
from bootfit.models.formula import Formula
from bootfit.models.mean import Mean, ScaledMean
from bootfit.models.objective import RegressionObjective
from bootfit.models.rows import Row, dot, variables
from bootfit.models.tracing import WRONG_SHAPE, Traced, record, trace
from bootfit.models.user import (
    ATTEMPTS,
    Untraced,
    UserCode,
    has_kinks,
    just_inside,
    relative_damping,
)
from bootfit.models.whole import entry_of, mixes_rows


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class FunctionMean(UserCode, Mean):  # type: ignore[override, misc]
    """``function(x, **params)``, written with ``jax.numpy``.

    ``start`` maps parameter names to values, and ``bounds`` to (low, high). For several variables,
    ``data.x`` is a dict, which the function receives as one, or a tuple or (N, D) array, which it
    receives with the variables on the first axis.
    """

    #: Set by ``bind``. The function is then a dict of traces, by the length of x.
    whole: bool = field(default=False, kw_only=True, metadata=STATIC)
    #: Also set by ``bind``: whether the function has no second derivatives.
    first_order: bool = field(default=False, kw_only=True, metadata=STATIC)
    #: The matrix that takes θ to the parameters, where those are too nearly redundant to solve for.
    shear: Any = field(default=None, kw_only=True)

    kind = "curve"
    always_stored = ("fixed", "scatter")

    def form(self, least_squares: bool, x_errors: bool) -> Form:
        return Form(
            gauss_newton_search=True,
            dense=self.whole,
            costly_hessian=self.whole or self.first_order,
            first_order=self.first_order,
        )

    def informed_by(self, bound: Self) -> Self:
        return replace(self, whole=bound.whole, first_order=bound.first_order)

    def options(self) -> dict[str, Any]:
        extras = {"whole": self.whole or None, "shear": self.shear}
        return UserCode.options(self) | {k: v for k, v in extras.items() if v is not None}

    def settle(self, data: Data, fixed: Mapping[str, Any], batch: tuple[int, ...]) -> Self:
        return self._with_shapes(fixed, batch)

    def bind(self, data: Data) -> Self:
        if not isinstance(self.function, Untraced):
            return self
        x, dtype = data.x if data.grid is None else data.grid.x, float_type(data)
        length = len(variables(x)[0])

        def traced(*shape: int, by: Callable[..., Any] = trace) -> Any:
            example = (jax.ShapeDtypeStruct(shape, dtype),) * len(variables(x))
            return by(lambda values, v: self._call(values, v, x), self._example(dtype), example)

        if not self.whole and (of_row := self._of_row(traced, variables(x))) is not None:
            return replace(self, function=of_row, first_order=of_row.computation.first_order)
        try:
            whole = traced(length)
        except InputError:
            raise
        except WRONG_SHAPE as error:
            raise InputError(
                f"f fails on an x of {length} points{self._arrays}: {error}"
            ) from error
        if whole.shape != (length,):
            raise InputError(
                f"f must return one number for each of the {length} points{self._arrays}, but "
                f"returns shape {whole.shape}"
            )
        if data.has_x_errors:
            raise InputError(
                "f's value at one x depends on the other points, so it cannot take xerr"
            )
        first_order = whole.computation.first_order
        return replace(self, function={length: whole}, whole=True, first_order=first_order)

    def _of_row(self, traced: Callable[..., Traced], x: tuple[Array, ...]) -> Traced | None:
        """The function of one row, if it is one and gives the same as it does for all together."""
        try:
            of_row = traced()
        except WRONG_SHAPE:
            return None
        if of_row.shape != () or of_row.reverse_only:
            return None
        if isinstance(self.function.function, Formula):
            return of_row
        mixes = mixes_rows(of_row, partial(traced, by=record), x, self._probe_values())
        return None if mixes else of_row

    def _probe_values(self) -> list[Any]:
        """Nudged from the start, because a start of 0 could hide the very term that mixes rows."""
        given = (self.start.get(name, 1.0) for name in self.order)
        known = (1.0 if isinstance(value, jax.core.Tracer) else value for value in given)
        sizes = (place.stop - place.start for place in self.parameters.places.values())
        return [
            1.01 * v + 0.01
            for value, n in zip(known, sizes, strict=True)
            for v in np.resize(value, n)
        ]

    @property
    def _arrays(self) -> str:
        shapes = zip(self.order, self.parameters.shapes, strict=True)
        return "".join(
            f", with {name} an array of shape {shape}" for name, shape in shapes if shape
        )

    def _call(self, values: tuple[Array, ...], entries: tuple[Array, ...], layout: Any) -> Array:
        """The user's function, given x laid out like ``layout``."""
        if isinstance(layout, Mapping):
            x: Any = dict(zip(sorted(layout), entries, strict=True))
        else:
            several = isinstance(layout, tuple | list) or np.ndim(layout) > 1
            x = jnp.stack(entries) if several else entries[0]
        function, named = self.function.function, self.parameters.named(values)
        signature = inspect.signature(function)
        if any(p.kind == p.VAR_POSITIONAL for p in signature.parameters.values()):
            return function(x, *named.values())
        try:
            signature.bind(x, **named)
        except TypeError as error:
            raise InputError(
                f"start and fixed must name the function's parameters after x, {signature}: {error}"
            ) from None
        return function(x, **named)

    def scaled(
        self, rows: Row, data: Data, fixed: Mapping[str, Any], shift_y: bool
    ) -> ScaledFunction:
        ones = jnp.ones(len(rows.x) + 1, rows.y.dtype)
        return ScaledFunction(
            centre=0 * ones,
            scale=ones,
            status=jnp.int32(Status.OK),
            function=self.function,
            grid=variables(data.grid.x) if self.whole else None,
            shear=self.shear,
            bounded=bool(self.bounds),
            **self._start_and_bounds(fixed, ones.dtype),
        )


@jax.tree_util.register_dataclass
@dataclass(frozen=True, kw_only=True)
class ScaledFunction(ScaledMean):
    """θ are the user's own parameters, but for any shear. The solver needs no scaling."""

    function: Any
    start: Array
    #: All of x, for a function of the whole array. A row's x is then its place in that.
    grid: tuple[Array, ...] | None
    shear: Array | None
    bounded: bool = field(metadata=STATIC)

    def value(self, theta: Coordinates, x: tuple[Array, ...]) -> Array:
        if self.shear is not None:
            theta = [dot(row, theta) for row in self.shear]
        if self.bounded:
            theta = just_inside(theta, self.start, self.lower, self.upper)
        if self.grid is None:
            value = self.function(tuple(theta), tuple(x)).astype(self.lower.dtype)
            return compiler.stored_number(value) if len(theta) > MOST_UNROLLED else value
        function = self.function[len(self.grid[0])]
        return entry_of(function, jnp.asarray(theta), self.grid, x[0]).astype(self.lower.dtype)

    def values(self, theta: Coordinates, x: tuple[Array, ...]) -> Array:
        if self.grid is None:
            return jax.vmap(self.value, (None, 0))(theta, x)
        return jax.vmap(replace(self, grid=x).value, (None, 0))(theta, (jnp.arange(len(x[0])),))

    def unbounded(self) -> Self:
        return replace(self, bounded=False)

    def params(self, theta: Array) -> Array:
        return theta if self.shear is None else self.shear @ theta

    def coordinates(self, params: Array) -> Array:
        if self.shear is None:
            return params
        return jax.scipy.linalg.solve_triangular(self.shear, params, unit_diagonal=True)

    def pin(self, values: Array) -> tuple[Self, Array]:
        if self.shear is None:
            return self, values
        shear = jnp.where(jnp.isnan(values)[:, None], self.shear, jnp.eye(len(values)))
        return replace(self, shear=shear), values

    @property
    def has_kinks(self) -> bool:
        return has_kinks(self.function)

    def scaled_rows(self, rows: Row, data: Data) -> Row:
        return rows if self.grid is None else rows._replace(x=(data.grid.places,) * len(rows.x))

    def with_function(self, function: Any) -> Self:
        return replace(self, function=function)

    def starts(self, objective: RegressionObjective, sample: Sample) -> Array:
        return objective.completed_starts(
            jnp.tile(self.coordinates(self.start), (ATTEMPTS, 1)), sample
        )

    def damping_weights(self, theta: Array, bends: Array, free: Array, attempt: ArrayLike) -> Array:
        return relative_damping(self.start, theta, bends, free, attempt)
