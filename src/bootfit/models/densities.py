"""−2 log of the density, or of the tail probability, of a residual with a given variance."""

import math
from functools import cache, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.polynomial import chebyshev
from scipy import special

#: Degrees of freedom of the robust likelihood. With 4, its tails have a closed form.
STUDENT_DOF = 4


def density_deviance(squared: Array, robust: bool) -> Array:
    """The term in r²/V; the caller adds log V."""
    return (STUDENT_DOF + 1) * jnp.log1p(squared / STUDENT_DOF) if robust else squared


def tail_deviance(z: Array, robust: bool) -> Array:
    """−2 log P(Z < z), with accurate derivatives however far below 0 z is."""
    return -2 * (_log_student_cdf(z) if robust else _log_normal_cdf(z))


def density_constant(robust: bool) -> float:
    """What ``density_deviance`` and log V leave out of −2 log of the density."""
    return -2 * math.log(3 / 8) if robust else math.log(2 * math.pi)


def normal_score(z: Array, robust: bool) -> Array:
    """The standard normal value with the same tail probability as z."""
    if not robust:
        return z
    return -jnp.sign(z) * jax.scipy.special.ndtri(jnp.exp(_log_student_cdf(-abs(z))))


def mean_square_below(z: Array) -> Array:
    """E(Z² | Z < z) for a standard normal Z."""
    return 1 - z * _normal_tail(z)[1]


def student_score(residual: Array, variance: Array) -> Array:
    """The robust counterpart of r/V: half the derivative of the deviance in r."""
    return (STUDENT_DOF + 1) * residual / (STUDENT_DOF * variance + residual**2)


def outlier_weight(squared: Array) -> Array:
    """A point's weight in a robust fit, relative to one that lies on the line."""
    return STUDENT_DOF / (STUDENT_DOF + squared)


@cache
def _excess_polynomial() -> list[float]:
    """Coefficients, highest first, of (φ(a)/Φ(−a) − a) (a + 5) in u = (5 − a) / (5 + a)."""

    def exact(u: Any) -> Any:
        a = 10 / (u + 1) - 5
        # Laplace's continued fraction, where the direct difference would cancel.
        fraction = reduce(lambda rest, k: k / (a + rest), range(600, 0, -1), 0 * a)
        direct = math.sqrt(2 / math.pi) / special.erfcx(a / math.sqrt(2)) - a
        return np.where(a > 1, fraction, direct) * (a + 5)

    return chebyshev.cheb2poly(chebyshev.chebinterpolate(exact, 27))[::-1].tolist()


def _normal_tail(z: Array) -> tuple[Array, Array, Array]:
    """log Φ(z), the ratio m = φ/Φ, and z + m, which far below 0 would cancel if simply added.

    One polynomial serves every z, so that the rows' loop has no branches and vectorises.
    """
    below, distance = z < 0, abs(z)
    shrink = 1 / (distance + 5)
    u = 10 * shrink - 1
    excess = shrink * reduce(lambda so_far, term: so_far * u + term, _excess_polynomial(), 0 * u)
    hazard = distance + excess
    log_density = -(z * z + math.log(2 * math.pi)) / 2
    density = jnp.exp(log_density)
    ratio = jnp.where(below, hazard, density * hazard / jnp.where(below, 1, hazard - density))
    log_cdf = jnp.where(below, log_density, 0) + jnp.log(
        jnp.where(below, 1, hazard - density) / hazard
    )
    return log_cdf, ratio, jnp.where(below, excess, z + ratio)


# jax.scipy's log_ndtr loses its second derivative to cancellation in the far tail.
@jax.custom_jvp
def _log_normal_cdf(z: Array) -> Array:
    return _normal_tail(z)[0]


@jax.custom_jvp
def _mills_ratio(z: Array) -> Array:
    return _normal_tail(z)[1]


_log_normal_cdf.defjvps(lambda dz, _, z: _mills_ratio(z) * dz)
_mills_ratio.defjvps(lambda dz, ratio, z: -ratio * _normal_tail(z)[2] * dz)


def _log_student_cdf(z: Array) -> Array:
    # P = u² (3 − u) / 4 with u = 1 + z / √(z² + 4), rearranged for z < 0 so that nothing cancels.
    root = jnp.sqrt(z**2 + STUDENT_DOF)
    u = jnp.where(z < 0, 4 / (root * (root - jnp.where(z < 0, z, 0))), 1 + z / root)
    return jnp.log(u**2 * (3 - u) / 4)
