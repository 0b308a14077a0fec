"""Turning a user's function into a pytree that is safe to cache compiled code on."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core as jaxprs

from bootfit.core.problem import STATIC
from bootfit.errors import InputError

_NUMPY_MISTAKES = (jax.errors.TracerArrayConversionError, jax.errors.ConcretizationTypeError)


@dataclass(frozen=True)
class Computation:
    """Equal for two functions that compute the same thing, whatever their identity."""

    text: str
    constants: tuple[bytes, ...]
    jaxpr: Any = field(compare=False)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Traced:
    """A function of any pytrees with one output."""

    computation: Computation = field(metadata=STATIC)
    closed_over: list[Any]

    def __call__(self, *arguments: Any) -> jax.Array:
        jaxpr, count = self.computation.jaxpr, len(self.closed_over)
        values = [*self.closed_over, *jax.tree.leaves(arguments)]
        inputs = [*jaxpr.constvars, *jaxpr.invars]
        typed = [jnp.asarray(v, i.aval.dtype) for v, i in zip(values, inputs, strict=True)]
        return jax.core.eval_jaxpr(jaxpr, typed[:count], *typed[count:])[0]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.computation.jaxpr.outvars[0].aval.shape


def trace(function: Callable[..., Any], *examples: Any) -> Traced:
    """``function`` as it behaves now, with the arrays that it closes over as leaves.

    Caching on the function object would return stale fits after a global that it reads has
    changed, and would compile again for every new lambda.
    """

    def call(*arguments: Any) -> Any:
        return jnp.asarray(function(*arguments)) * 1.0

    try:
        closed = jax.make_jaxpr(call)(*examples)
    except _NUMPY_MISTAKES as error:
        raise InputError(
            "the function must be written with jax.numpy so that it can be differentiated: "
            "`import jax.numpy as jnp`, then use jnp.exp for np.exp or math.exp, "
            "jax.scipy for scipy, and jnp.where for `if`"
        ) from error
    constants = tuple(np.asarray(value).tobytes() for value in _inner_constants(closed.jaxpr))
    return Traced(Computation(str(closed.jaxpr), constants, closed.jaxpr), list(closed.consts))


def one_row(rows: Any, dtype: Any) -> Any:
    """The shape of one row of ``rows``, with floats in ``dtype``."""

    def describe_leaf(leaf: Any) -> jax.ShapeDtypeStruct:
        own = jnp.result_type(leaf)
        return jax.ShapeDtypeStruct(
            np.shape(leaf)[1:], dtype if jnp.issubdtype(own, jnp.floating) else own
        )

    return jax.tree.map(describe_leaf, rows)


def _inner_constants(jaxpr: Any) -> Iterator[Any]:
    """The values that a jaxpr's text may abbreviate or leave out."""
    for equation in jaxpr.eqns:
        yield from (v.val for v in equation.invars if isinstance(v, jaxprs.Literal))
        for inner in jax.tree.leaves(equation.params):
            if hasattr(inner, "eqns"):
                values = getattr(inner, "consts", ())
                yield from (v for v in values if not isinstance(v, jax.core.Tracer))
                yield from _inner_constants(getattr(inner, "jaxpr", inner))
