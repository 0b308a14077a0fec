"""Functions whose derivatives of every order share one division.

JAX's own rules divide again at each order, and a division costs as much as ten products. XLA also
turns a division by a square root into an operation that keeps its loop from vectorising.
"""

import jax
import jax.numpy as jnp
from jax import Array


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
    return jnp.log(x)


@jax.custom_jvp
def log1p(x: Array) -> Array:
    return jnp.log1p(x)


reciprocal.defjvps(lambda change, inverse, _: -(change * inverse) * inverse)
divide.defjvps(
    lambda change, _, __, below: change * reciprocal(below),
    lambda change, ratio, _, below: -(change * ratio) * reciprocal(below),
)
sqrt.defjvps(lambda change, root, x: change * (0.5 * root * reciprocal(x)))
log.defjvps(lambda change, _, x: change * reciprocal(x))
log1p.defjvps(lambda change, _, x: change * reciprocal(1 + x))
