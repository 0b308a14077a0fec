"""Functions whose derivatives of every order share one division.

JAX's own rules divide again at each order, and a division costs as much as ten products.
"""

import jax
import jax.numpy as jnp
from jax import Array


@jax.custom_jvp
def reciprocal(x: Array) -> Array:
    return 1 / x


@jax.custom_jvp
def log(x: Array) -> Array:
    return jnp.log(x)


@jax.custom_jvp
def log1p(x: Array) -> Array:
    return jnp.log1p(x)


reciprocal.defjvps(lambda change, inverse, _: -(change * inverse) * inverse)
log.defjvps(lambda change, _, x: change * reciprocal(x))
log1p.defjvps(lambda change, _, x: change * reciprocal(1 + x))
