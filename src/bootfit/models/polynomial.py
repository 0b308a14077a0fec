"""The mean of a polynomial in one or two variables, in an orthonormal basis."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import product
from math import comb
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from bootfit.core.data import Data, Sample
from bootfit.core.linalg import diagonal, invert_free
from bootfit.core.objective import STATIC, Coordinates, Form
from bootfit.core.parameters import Parameters
from bootfit.core.status import Status, first_failure
from bootfit.core.sums import fold_tiles
from bootfit.errors import InputError
from bootfit.models.mean import Mean, ScaledMean
from bootfit.models.objective import RegressionObjective
from bootfit.models.rows import Row

MOST_TERMS = 300

Powers = tuple[tuple[int, ...], ...]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class PolynomialMean(Mean):
    """Σ cᵢ (x − origin)ⁱ or, with ``axes="xy"``, Σ cᵢⱼ xⁱ yʲ about ``origin``.

    One ``degree`` bounds i + j; a pair bounds i and j separately.
    """

    degree: Any = field(metadata=STATIC)
    origin: Any = 0.0
    axes: str = field(default="x", metadata=STATIC)

    in_powers = True

    @property
    def powers(self) -> Powers:
        """Each term's exponents, by rising total degree."""
        per_axis = isinstance(self.degree, tuple)
        degrees = self.degree if per_axis else (self.degree,) * len(self.axes)
        whole = all(isinstance(d, int | np.integer) and d >= 0 for d in degrees)
        if not whole or len(degrees) != len(self.axes):
            raise InputError(
                f"degree must be a whole number from 0 up, or one for each axis; "
                f"got {self.degree!r}"
            )
        every = product(*(range(min(int(d), MOST_TERMS) + 1) for d in degrees))
        terms = [power for power in every if per_axis or sum(power) <= self.degree]
        if len(terms) > MOST_TERMS:
            raise InputError(
                f"degree {self.degree} has over {MOST_TERMS} terms, the limit; lower it"
            )
        return tuple(sorted(terms, key=lambda power: (sum(power), power[::-1])))

    @property
    def parameters(self) -> Parameters:  # type: ignore[override]
        def name(power: tuple[int, ...]) -> str:
            factors = zip(self.axes, power, strict=True)
            return "*".join(axis + f"^{p}" * (p > 1) for axis, p in factors if p) or "1"

        return Parameters.scalars(map(name, self.powers))

    @property
    def kind(self) -> str:  # type: ignore[override]
        return "surface" if self.over_grid else "polynomial"

    @property
    def over_grid(self) -> bool:  # type: ignore[override]
        return len(self.axes) > 1

    @property
    def letters(self) -> tuple[str, ...]:  # type: ignore[override]
        return tuple("xyz"[: len(self.axes) + 1])

    def form(self, least_squares: bool, x_errors: bool) -> Form:
        return Form(
            quadratic=least_squares and not x_errors, gauss_newton_search=least_squares, dense=True
        )

    def options(self) -> dict[str, Any]:
        return {"degree": self.degree, "origin": self.origin}

    def settle(self, data: Data, fixed: Mapping[str, Any], batch: tuple[int, ...]) -> Self:
        for name in set(fixed) & set(self.parameters.names):
            raise InputError(
                f"a polynomial's term, such as {name!r}, cannot be fixed; fit it as a curve"
            )
        return self

    def scaled(
        self, rows: Row, data: Data, fixed: Mapping[str, Any], shift_y: bool
    ) -> ScaledPolynomial:
        powers, x = self.powers, lax.stop_gradient(jnp.stack(rows.x))
        low, high = x.min(1), x.max(1)
        centre, scale = (low + high) / 2, jnp.where(high > low, (high - low) / 2, 1)
        grain = jnp.finfo(x.dtype).eps * (
            1 + jnp.sum(jnp.where(high > low, abs(centre) / scale, 0))
        )
        weights = lax.stop_gradient(_precisions(rows, data.weights))
        scaled = tuple((x - centre[:, None]) / scale[:, None])
        to_local, full_rank = _orthonormalise(scaled, weights, powers, grain)
        unbounded = jnp.full(len(powers), jnp.inf, x.dtype)
        return ScaledPolynomial(
            centre=jnp.append(centre, 0),
            scale=jnp.append(scale, 1),
            lower=-unbounded,
            upper=unbounded,
            status=first_failure((~full_rank, Status.RANK_DEFICIENT)),
            powers=powers,
            origin=jnp.broadcast_to(jnp.asarray(self.origin, x.dtype), centre.shape),
            to_local=to_local,
        )


@jax.tree_util.register_dataclass
@dataclass(frozen=True, kw_only=True)
class ScaledPolynomial(ScaledMean):
    """θ are the coefficients of functions that are orthonormal on the weighted data."""

    powers: Powers = field(metadata=STATIC)
    origin: Array
    #: From θ to the coefficients of powers of x scaled to [−1, 1].
    to_local: Array
    #: While a term is pinned, the matrix and offset that replace one coordinate so as to hold it.
    tie: tuple[Array, Array] | None = None

    def value(self, theta: Coordinates, x: tuple[Array, ...]) -> Array:
        return monomials(x, self.powers) @ self.to_local @ self._tied(jnp.asarray(theta))

    def _tied(self, theta: Array) -> Array:
        return theta if self.tie is None else self.tie[0] @ theta + self.tie[1]

    def _to_origin(self) -> Array:
        """The binomial expansion that turns local coefficients into those about the origin."""
        shift = (self.origin - self.centre[:-1]) / self.scale[:-1]
        matrix: Any = 1.0
        for axis, power in enumerate(np.array(self.powers).T):
            ways = np.array([[comb(local, raw) for local in power] for raw in power], shift.dtype)
            shifts = jnp.stack([shift[axis] ** k for k in range(power.max() + 1)])
            scales = jnp.stack([self.scale[axis] ** -k for k in range(power.max() + 1)])
            matrix *= ways * shifts[np.maximum(power - power[:, None], 0)] * scales[power, None]
        return jnp.asarray(matrix)

    def params(self, theta: Array) -> Array:
        return self._to_origin() @ (self.to_local @ self._tied(theta))

    def coordinates(self, params: Array) -> Array:
        return jax.scipy.linalg.solve_triangular(self._to_origin() @ self.to_local, params)

    def pin(self, values: Array) -> tuple[Self, Array]:
        """One term at most: the coordinate that it depends on most is set by the others."""
        term, pinned = jnp.argmax(~jnp.isnan(values)), ~jnp.isnan(values).all()
        row = self._to_origin()[term] @ self.to_local
        chosen = pinned & (jnp.arange(len(row)) == jnp.argmax(abs(row)))
        gain = chosen / row[jnp.argmax(abs(row))]
        tie = (
            jnp.eye(len(row), dtype=row.dtype) - jnp.outer(gain, row),
            gain * jnp.nan_to_num(values)[term],
        )
        return replace(self, tie=tie), jnp.where(chosen, 0, jnp.nan).astype(row.dtype)

    def starts(self, objective: RegressionObjective, sample: Sample) -> Array:
        """The least-squares fit, and then a constant, which suits counts that it takes below 0."""
        if objective.form.quadratic:
            return jnp.zeros_like(self.lower)[None]
        rows = sample.rows
        weighted = _precisions(rows, sample.weights) * rows.y
        fitted = weighted @ jax.vmap(lambda x: monomials(x, self.powers))(rows.x) @ self.to_local
        flat = jnp.zeros_like(fitted).at[0].set(fitted[0])
        return objective.completed_starts(jnp.stack([fitted, fitted, flat]), sample)

    def judge(
        self, objective: RegressionObjective, theta: Array, curvature: Array
    ) -> tuple[ArrayLike, ArrayLike]:
        if not objective.form.quadratic:
            return Status.OK, False
        # On the full sample the curvature is 2 I, so a resample's can be held to a fixed floor.
        inverse, definite = invert_free(curvature)
        full_rank = definite & (diagonal(inverse).max(0) * jnp.finfo(theta.dtype).eps < 1e-3)
        return first_failure((~full_rank, Status.RANK_DEFICIENT)), False


def _precisions(rows: Row, weights: Array) -> Array:
    """Each row's weight over its variance; one with no error beside a scatter gets the largest."""
    if rows.y_variance is None:
        return weights
    largest = jnp.where(rows.y_variance.max() > 0, rows.y_variance.max(), 1)
    return weights / jnp.where(rows.y_variance > 0, rows.y_variance, largest)


def monomials(x: Any, powers: Powers) -> Array:
    terms: Any = 1.0
    for value, power in zip(x, np.array(powers).T, strict=True):
        terms *= jnp.stack([value**k for k in range(power.max() + 1)])[power]
    return jnp.asarray(terms)


def _orthonormalise(
    x: tuple[Array, ...], weights: Array, powers: Powers, grain: Array
) -> tuple[Array, Array]:
    """R⁻¹ from the QR factorisation of the weighted design, and whether R has full rank."""
    size = len(powers)

    def absorb(triangle: Array, tile: Sample) -> Array:
        design = jax.vmap(lambda x: monomials(x, powers))(tile.rows)
        design *= jnp.sqrt(tile.weights)[:, None]
        return jnp.linalg.qr(jnp.concatenate([triangle, design]), mode="r")

    identity = jnp.eye(size, dtype=grain.dtype)
    triangle = fold_tiles(absorb, 0 * identity, Sample(x, weights), size)
    # A positive diagonal makes the basis unique, and so the same on every device.
    triangle *= jnp.sign(jnp.diag(triangle))[:, None]
    full_rank = jnp.all(jnp.diag(triangle) > 100 * grain * jnp.linalg.norm(triangle, axis=0))
    triangle = jnp.where(full_rank, triangle, identity)
    return jax.scipy.linalg.solve_triangular(triangle, identity), full_rank
