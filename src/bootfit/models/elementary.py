"""Functions whose derivatives of every order share one division.

JAX's own rules divide again at each order, and a division costs as much as ten products. XLA also
turns a division by a square root into an operation that keeps its loop from vectorising.
"""

import math
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bootfit.core import compiler


@jax.custom_jvp
def reciprocal(x: Array) -> Array:
    return 1 / x


@jax.custom_jvp
def divide(above: Array, below: Array) -> Array:
    return above / below


@jax.custom_jvp
def sqrt(x: Array) -> Array:
    return jnp.sqrt(x)


@jax.custom_jvp
def log(x: Array) -> Array:
    return _log_of_one_plus(x - 1, x) if _is_written_out(x) else jnp.log(x)


@jax.custom_jvp
def log1p(x: Array) -> Array:
    return _log_of_one_plus(x, 1 + x) if _is_written_out(x) else jnp.log1p(x)


def _is_written_out(x: Array) -> bool:
    return compiler.vectorises() and jnp.result_type(x) == np.float64


@partial(jax.jit, inline=True)
def _log_of_one_plus(excess: Array, x: Array) -> Array:
    """By the series for artanh, to an ulp or two. XLA would call the C library for each row."""
    bits = lax.bitcast_convert_type(x, np.int64)
    # x = 2ᵉ m, with m between √½ and √2.
    power = (bits - np.float64(0.5**0.5).view(np.int64)) >> 52
    mantissa = lax.bitcast_convert_type(bits - (power << 52), np.float64)
    excess = jnp.where(power == 0, excess, mantissa - 1)
    ratio = excess / (2 + excess)
    square, series = ratio * ratio, jnp.full_like(ratio, 2 / 19)
    for odd in range(17, 0, -2):
        series = lax.add(lax.mul(series, square), np.float64(2 / odd))
    found = power.astype(np.int32) * math.log(2) + ratio * series
    return jnp.where(x > 0, jnp.where(x < np.inf, found, x), jnp.where(x == 0, -np.inf, np.nan))


reciprocal.defjvps(lambda change, inverse, _: -(change * inverse) * inverse)
divide.defjvps(
    lambda change, _, __, below: change * reciprocal(below),
    lambda change, ratio, _, below: -(change * ratio) * reciprocal(below),
)
sqrt.defjvps(lambda change, root, x: change * (0.5 * root * reciprocal(x)))
log.defjvps(lambda change, _, x: change * reciprocal(x))
log1p.defjvps(lambda change, _, x: change * reciprocal(1 + x))
