"""−2 log of the density, or of the tail probability, of a residual with a given variance."""

import math

import jax.numpy as jnp
from jax import Array, lax

#: Degrees of freedom of the robust likelihood. With 4, its tails have a closed form.
STUDENT_DOF = 4


def density_deviance(squared: Array, robust: bool) -> Array:
    """The term in r²/V; the caller adds log V."""
    return (STUDENT_DOF + 1) * jnp.log1p(squared / STUDENT_DOF) if robust else squared


def tail_deviance(z: Array, robust: bool) -> Array:
    """−2 log P(Z < z), with accurate derivatives however far below 0 z is."""
    return -2 * (_log_student_cdf(z) if robust else _log_normal_cdf(z))


def outlier_weight(squared: Array) -> Array:
    """A point's weight in a robust fit, relative to one that lies on the line."""
    return STUDENT_DOF / (STUDENT_DOF + squared)


def _log_normal_cdf(z: Array) -> Array:
    # jax.scipy's log_ndtr loses its second derivative to cancellation in the far tail.
    switch = -20.0 if z.dtype == jnp.float64 else -7.0
    is_far = z < switch
    far, near = jnp.where(is_far, z, switch), jnp.where(is_far, 0, z)
    series: Array | float = 1.0
    for odd in range(17, 0, -2):
        series = 1 - odd * series / far**2
    asymptote = -(far**2) / 2 - math.log(2 * math.pi) / 2
    factor = jnp.where(is_far, series / -far, lax.erfc(-near / math.sqrt(2)) / 2)
    return jnp.where(is_far, asymptote, 0) + jnp.log(factor)


def _log_student_cdf(z: Array) -> Array:
    # P = u² (3 − u) / 4 with u = 1 + z / √(z² + 4), rearranged for z < 0 so that nothing cancels.
    root = jnp.sqrt(z**2 + STUDENT_DOF)
    u = jnp.where(z < 0, 4 / (root * (root - jnp.where(z < 0, z, 0))), 1 + z / root)
    return jnp.log(u**2 * (3 - u) / 4)
