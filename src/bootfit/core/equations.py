"""Walking through the operations of a trace, nested ones included."""

from collections.abc import Iterator
from typing import Any

import jax
from jax.extend.core import Jaxpr


def compound(equation: Any) -> Any:
    """An operation such as ``custom_root``, which JAX keeps whole until it compiles; or None."""
    return equation.params.get("_prim")


def inner_jaxprs(equation: Any) -> list[Any]:
    options = jax.tree.leaves((compound(equation) or equation).params)
    return [entry for entry in options if isinstance(entry, Jaxpr)]


def all_equations(jaxpr: Any) -> Iterator[Any]:
    for equation in jaxpr.eqns:
        yield equation
        for inner in inner_jaxprs(equation):
            yield from all_equations(inner)
