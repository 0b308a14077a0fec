"""Any function of the parameters, with its gradient."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bootfit.models.tracing import trace
from bootfit.results.intervals import Interval
from bootfit.results.solved import Solved
from bootfit.runner.devices import double_precision

OfParams = Callable[[dict[str, Any]], Any]


class Derived(NamedTuple):
    """A function of the parameters, with its uncertainty."""

    value: Any
    stderr: Any
    interval: Interval
    #: Its value in each replicate, if it came from a bootstrap.
    samples: np.ndarray | None = None


def value_and_gradient(solved: Solved, function: OfParams) -> tuple[np.ndarray, np.ndarray]:
    """At each member's estimate."""

    def of_vector(params: jax.Array) -> jax.Array:
        return jnp.reshape(function(dict(zip(solved.job.names, params, strict=True))), ())

    with double_precision():
        params = solved.fits["params"]
        value, gradient = jax.vmap(jax.value_and_grad(trace(of_vector, params[0])))(params)
        return np.asarray(value), np.asarray(gradient)
