"""The normal distribution's tail, with accurate derivatives however far out it is."""

import math
from functools import cache, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax import Array
from numpy.polynomial import chebyshev

from bootfit.models.elementary import log


@cache
def _excess_polynomial() -> list[float]:
    """Coefficients, lowest first, of (φ(a)/Φ(−a) − a) (a + 5) in u = (5 − a) / (5 + a)."""

    def exact(u: Any) -> Any:
        a = 10 / (u + 1) - 5
        # Laplace's continued fraction, where the direct difference would cancel.
        fraction = reduce(lambda rest, k: k / (a + rest), range(600, 0, -1), 0 * a)
        direct = math.sqrt(2 / math.pi) / scipy.special.erfcx(a / math.sqrt(2)) - a
        return np.where(a > 1, fraction, direct) * (a + 5)

    return chebyshev.cheb2poly(chebyshev.chebinterpolate(exact, 27)).tolist()


def _polynomial(terms: list[Any], at: Array) -> Array:
    """By Estrin's scheme, whose products need not wait for one another as Horner's do."""
    while len(terms) > 1:
        pairs = zip(terms[::2], terms[1::2], strict=False)
        terms = [low + high * at for low, high in pairs] + terms[-1:] * (len(terms) % 2)
        at = at * at
    return terms[0]


def _normal_tail(z: Array) -> tuple[Array, Array, Array]:
    """log Φ(z), the ratio m = φ/Φ, and z + m, which far below 0 would cancel if simply added.

    One polynomial serves every z, so that the rows' loop has no branches and vectorises.
    """
    below, distance = z < 0, abs(z)
    shrink = 1 / (distance + 5)
    u = 10 * shrink - 1
    excess = shrink * _polynomial(_excess_polynomial(), u)
    hazard = distance + excess
    log_density = -(z * z + math.log(2 * math.pi)) / 2
    density = jnp.exp(log_density)
    ratio = jnp.where(below, hazard, density * hazard / jnp.where(below, 1, hazard - density))
    log_cdf = jnp.where(below, log_density, 0) + log(jnp.where(below, 1, hazard - density) / hazard)
    return log_cdf, ratio, jnp.where(below, excess, z + ratio)


# jax.scipy's log_ndtr loses its second derivative to cancellation in the far tail.
@jax.custom_jvp
def log_normal_cdf(z: Array) -> Array:
    return _normal_tail(z)[0]


@jax.custom_jvp
def mills_ratio(z: Array) -> Array:
    return _normal_tail(z)[1]


log_normal_cdf.defjvps(lambda dz, _, z: mills_ratio(z) * dz)
mills_ratio.defjvps(lambda dz, ratio, z: -ratio * _normal_tail(z)[2] * dz)
