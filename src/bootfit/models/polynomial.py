"""Polynomials in one or two variables, by least squares in an orthonormal basis."""

from dataclasses import dataclass, field
from itertools import product
from math import comb
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from bootfit.core.data import Data, Sample
from bootfit.core.linalg import diagonal, invert_free
from bootfit.core.problem import STATIC, Coordinates, Misfit, Problem
from bootfit.core.status import Status, first_failure
from bootfit.core.sums import fold_tiles
from bootfit.errors import InputError

MOST_TERMS = 300

Powers = tuple[tuple[int, ...], ...]


class Pixel(NamedTuple):
    #: Scaled to [−1, 1].
    x: tuple[Array, ...]
    #: The value over its error.
    y: Array
    inverse_error: Array


@jax.tree_util.register_dataclass
@dataclass(frozen=True, kw_only=True)
class PolynomialProblem(Problem):
    """θ are the coefficients of functions that are orthonormal on the weighted data."""

    powers: Powers = field(metadata=STATIC)
    centre: Array
    scale: Array
    origin: Array
    #: From θ to the coefficients of powers of (x − centre) / scale.
    to_local: Array

    def _basis(self, scaled_x: Any) -> Array:
        return monomials(scaled_x, self.powers) @ self.to_local

    def residual(self, theta: Coordinates, row: Pixel) -> tuple[Array, Array]:
        fitted = row.inverse_error * (self._basis(row.x) @ jnp.asarray(theta))
        return row.y - fitted, jnp.ones_like(fitted)

    def deviance(self, theta: Coordinates, row: Pixel) -> Array:
        return self.residual(theta, row)[0] ** 2

    def misfit(self, theta: Coordinates, row: Pixel) -> Misfit:
        constant = jnp.log(2 * jnp.pi) - 2 * jnp.log(row.inverse_error)
        return Misfit(self.deviance(theta, row), constant)

    def mean(self, theta: Coordinates, x: Any) -> Array:
        return self._basis((jnp.stack(x) - self.centre) / self.scale) @ jnp.asarray(theta)

    def _to_origin(self) -> Array:
        """The binomial expansion that turns local coefficients into those about the origin."""
        shift, matrix = (self.origin - self.centre) / self.scale, 1.0
        for axis, power in enumerate(np.array(self.powers).T):
            ways = np.array([[comb(local, raw) for local in power] for raw in power], shift.dtype)
            shifts = jnp.stack([shift[axis] ** k for k in range(power.max() + 1)])
            scales = jnp.stack([self.scale[axis] ** -k for k in range(power.max() + 1)])
            matrix *= ways * shifts[np.maximum(power - power[:, None], 0)] * scales[power, None]
        return jnp.asarray(matrix)

    def params(self, theta: Array) -> Array:
        return self._to_origin() @ (self.to_local @ theta)

    def coordinates(self, params: Array) -> Array:
        return jax.scipy.linalg.solve_triangular(self._to_origin() @ self.to_local, params)

    def pin(self, values: Array) -> Self:
        """The deviance is a parabola in every coefficient, so a profile has nothing to pin."""
        return self

    def starts(self, sample: Sample) -> Array:
        return jnp.zeros_like(self.lower)[None]

    def judge(self, theta: Array, curvature: Array) -> tuple[ArrayLike, ArrayLike]:
        # On the full sample the curvature is 2 I, so a resample's can be held to a fixed floor.
        inverse, definite = invert_free(curvature)
        full_rank = definite & (diagonal(inverse).max(0) * jnp.finfo(theta.dtype).eps < 1e-3)
        return first_failure((~full_rank, Status.RANK_DEFICIENT)), False

    @property
    def n_mean(self) -> int:
        return len(self.names)

    @property
    def gauss_newton_search(self) -> bool:
        return True

    @property
    def gauss_newton_errors(self) -> bool:
        return True

    @property
    def quadratic(self) -> bool:
        return True


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Polynomial:
    """y = Σ cᵢ (x − origin)ⁱ up to ``degree``, with the terms named 1, x, x^2, ….

    With ``yerr`` the errors are absolute; without, the noise is estimated from the residuals.
    """

    degree: Any = field(metadata=STATIC)
    origin: Any = 0.0

    axes: ClassVar[str] = "x"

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
    def names(self) -> tuple[str, ...]:
        def name(power: tuple[int, ...]) -> str:
            factors = zip(self.axes, power, strict=True)
            return "*".join(axis + f"^{p}" * (p > 1) for axis, p in factors if p) or "1"

        return tuple(map(name, self.powers))

    def bind(self, data: Data) -> Self:
        unused = [data.xerr, data.rho, data.cov, data.upper, data.lower]
        if any(entry is not None for entry in unused):
            raise InputError("a polynomial takes only x, y, yerr and weights; see models.Curve")
        return self

    def standardise(self, data: Data) -> tuple[PolynomialProblem, Sample]:
        powers, weights = self.powers, data.weights
        x = jnp.stack(data.x) if isinstance(data.x, tuple | list) else jnp.atleast_2d(data.x.T)
        low, high = lax.stop_gradient((x.min(1), x.max(1)))
        centre, scale = (low + high) / 2, jnp.where(high > low, (high - low) / 2, 1)
        error = jnp.ones_like(weights) if data.yerr is None else data.yerr
        inverse_error = 1 / jnp.where(error > 0, error, 1)
        scaled = tuple((x - centre[:, None]) / scale[:, None])
        sample = Sample(Pixel(scaled, data.y * inverse_error, inverse_error), weights)

        eps = jnp.finfo(x.dtype).eps
        grain = eps * (1 + jnp.sum(jnp.where(high > low, abs(centre) / scale, 0)))
        to_local, full_rank = _orthonormalise(lax.stop_gradient(sample), powers, grain)
        squares = lax.stop_gradient(jnp.sum(weights * sample.rows.y**2))
        unbounded = jnp.full(len(powers), jnp.inf, x.dtype)
        problem = PolynomialProblem(
            names=self.names,
            lower=-unbounded,
            upper=unbounded,
            status=first_failure(
                (jnp.any(error == 0), Status.BAD_INPUT), (~full_rank, Status.RANK_DEFICIENT)
            ),
            rounding=(8 * eps) ** 2 * squares,
            powers=powers,
            has_errors=data.yerr is not None,
            centre=centre,
            scale=scale,
            origin=jnp.broadcast_to(jnp.asarray(self.origin, x.dtype), centre.shape),
            to_local=to_local,
        )
        return problem, sample


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Surface(Polynomial):
    """z = Σ cᵢⱼ xⁱ yʲ about ``origin``, for ``Data(x=(x, y), y=z)``.

    One ``degree`` bounds i + j; a pair bounds i and j separately.
    """

    axes: ClassVar[str] = "xy"


def monomials(x: Any, powers: Powers) -> Array:
    terms: Any = 1.0
    for value, power in zip(x, np.array(powers).T, strict=True):
        terms *= jnp.stack([value**k for k in range(power.max() + 1)])[power]
    return jnp.asarray(terms)


def _orthonormalise(sample: Sample, powers: Powers, grain: Array) -> tuple[Array, Array]:
    """R⁻¹ from the QR factorisation of the weighted design, and whether R has full rank."""
    size = len(powers)

    def absorb(triangle: Array, tile: Sample) -> Array:
        design = jax.vmap(lambda x: monomials(x, powers))(tile.rows.x)
        design *= (jnp.sqrt(tile.weights) * tile.rows.inverse_error)[:, None]
        return jnp.linalg.qr(jnp.concatenate([triangle, design]), mode="r")

    identity = jnp.eye(size, dtype=grain.dtype)
    triangle = fold_tiles(absorb, 0 * identity, sample, size)
    # A positive diagonal makes the basis unique, and so the same on every device.
    triangle *= jnp.sign(jnp.diag(triangle))[:, None]
    full_rank = jnp.all(jnp.diag(triangle) > 100 * grain * jnp.linalg.norm(triangle, axis=0))
    triangle = jnp.where(full_rank, triangle, identity)
    return jax.scipy.linalg.solve_triangular(triangle, identity), full_rank
