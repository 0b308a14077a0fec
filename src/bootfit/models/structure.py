"""What the trace of a user's function shows of its form."""

from collections.abc import Callable, Iterable
from functools import reduce
from operator import or_
from typing import Any

import numpy as np
from jax.extend import core as jaxprs

from bootfit.core.equations import inner_jaxprs

CALLS = {"jit", "eval_jaxpr"}
#: Operations whose result can overflow, and those that can make an infinity finite again.
GROWING = {"exp", "exp2", "expm1", "cosh", "sinh", "pow"}
_TAMING = {"exp", "exp2", "expm1", "pow", "integer_pow", "rsqrt", "tanh", "atan", "logistic", "erf"}
KINKS = {"abs", "max", "min", "select_n", "clamp", "gather", "reduce_max", "reduce_min"}
WAVES = {"sin", "cos", "tan"}

_SUMS = {"add", "add_any", "sub", "neg", "reduce_sum", "cumsum", "select_n", "convert_element_type"}
_SUMS |= {"broadcast_in_dim", "reshape", "squeeze", "expand_dims", "slice", "concatenate", "stack"}
_SUMS |= {
    "rev",
    "transpose",
    "pad",
    "gather",
    "dynamic_slice",
    "copy",
    "copy_p",
    "split",
    "unstack",
}
_PRODUCTS = {"mul", "dot_general", "conv_general_dilated"}


def linear_inputs(jaxpr: Any, among: Iterable[int]) -> tuple[int, ...]:
    """As many of these inputs, from the first, as the output is linear in all together."""

    def degree(equation: Any, of: list[int]) -> int:
        name = equation.primitive.name
        to_floats = all(v.aval.dtype.kind in "fc" for v in equation.outvars)
        if not any(of) or (name in _SUMS and to_floats) or (name == "div" and not of[1]):
            return max(of, default=0)
        return sum(of) if name in _PRODUCTS else 2

    found: tuple[int, ...] = ()
    for k in among:
        inputs = [int(i in (*found, k)) for i in range(len(jaxpr.invars))]
        found += (k,) * (_propagate(jaxpr, inputs, degree)[0] < 2)
    return found


def tames_overflow(jaxpr: Any) -> bool:
    """Whether a step that overflows could still end in a finite value, as in 1 / (1 + exp(x))."""
    _, overflows, tamed = range(3)

    def state(equation: Any, of: list[int]) -> int:
        name = equation.primitive.name
        if (name == "div" and of[1]) or (name in _TAMING and of[0]):
            return tamed
        return max(*of, 0, overflows * (name in GROWING))

    return _propagate(jaxpr, [0] * len(jaxpr.invars), state)[0] == tamed


def _propagate(jaxpr: Any, inputs: list[int], rule: Callable[[Any, list[int]], int]) -> list[int]:
    """Carry a label from the inputs to the outputs. Constants have the label 0."""
    known = dict(zip(jaxpr.invars, inputs, strict=True))

    def read(variables: Any) -> list[int]:
        return [0 if isinstance(v, jaxprs.Literal) else known.get(v, 0) for v in variables]

    for equation in jaxpr.eqns:
        if equation.primitive.name in CALLS:
            (inner,) = inner_jaxprs(equation)
            labels = _propagate(inner, read(equation.invars), rule)
        else:
            labels = [rule(equation, read(equation.invars))] * len(equation.outvars)
        known.update(zip(equation.outvars, labels, strict=True))
    return read(jaxpr.outvars)


def depends_through(jaxpr: Any, n_parameters: int, names: set[str], with_x: bool) -> bool:
    """Whether any of these operations acts on the leading inputs, or on them ``with_x``."""
    parameter, x, through = 1, 2, 4
    needed = parameter | x * with_x

    def state(equation: Any, of: list[int]) -> int:
        name = equation.primitive.name
        # A choice or an index is an operation on its condition, not on what it picks.
        deciding = of[:1] if name == "select_n" else of[1:] if name == "gather" else of
        acts = name in names and reduce(or_, deciding, 0) & needed == needed
        return reduce(or_, of, through * acts)

    inputs = [parameter if k < n_parameters else x for k in range(len(jaxpr.invars))]
    return bool(_propagate(jaxpr, inputs, state)[0] & through)


def rearranged(equation: Any, arrays: list[np.ndarray]) -> list[np.ndarray]:
    """The results of an operation that only moves entries, or nothing for any other."""
    name, options = equation.primitive.name, equation.params
    if name in ("concatenate", "stack"):
        return [getattr(np, name)(arrays, options.get("dimension", options.get("axis")))]
    if name == "unstack":
        moved = np.moveaxis(arrays[0], options["axis"], 0)
        return [moved[k, ...] for k in range(len(moved))]
    if name == "slice":
        steps = options["strides"] or [1] * arrays[0].ndim
        places: Any = map(
            slice, options["start_indices"], options["limit_indices"], steps, strict=True
        )
        return [arrays[0][(*places, ...)]]
    in_order = name in ("broadcast_in_dim", "squeeze") or (
        name == "reshape" and options["dimensions"] is None
    )
    if in_order and arrays[0].size == equation.outvars[0].aval.size:
        return [arrays[0].reshape(equation.outvars[0].aval.shape)]
    return []
