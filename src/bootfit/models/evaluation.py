"""Running a user's traced function as written, with derivatives wherever its value is finite.

Two things are added to each operation, and neither changes a value:

- A fence, so that a compiler with leave to reorder our sums cannot reorder the user's steps.
- Where a row sits on a singular point whatever the parameters are, as x = 0 does in (x/c)^h, the
  derivative is 0. The chain rule would give 0 × ∞. So it is where an exponential overflows on
  its way to a finite value.
"""

from collections.abc import Callable, Container
from functools import cache, reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend import core as jaxprs

from bootfit.core.equations import inner_jaxprs
from bootfit.models.elementary import divide
from bootfit.models.structure import CALLS, GROWING, rearranged, tames_overflow

_ARITHMETIC = {"add", "sub", "mul", "div", "square", "integer_pow", "reduce_sum", "dot_general"}
_ELEMENTWISE = {"add", "sub", "mul", "div", "neg", "abs", "max", "min", "exp", "log", "tanh", "pow"}
_ELEMENTWISE |= {"sqrt", "square", "integer_pow", "logistic", "select_n", "convert_element_type"}
#: The operand at whose 0 each of these, or its derivative, is infinite.
_SINGULAR_OPERAND = {"pow": 0, "sqrt": 0, "cbrt": 0, "rsqrt": 0, "log": 0, "div": 1}


class _Value(NamedTuple):
    array: Any
    #: Whether it depends on the parameters at all.
    moves: bool
    #: Gives whether, in this row, it stays put as they change; None if it never does.
    is_still: Callable[[], Any] | None
    may_be_infinite: bool = False
    #: For an array that was only put together from numbers, an array of objects that holds those.
    entries: Any = None


def evaluate(jaxpr: Any, inputs: list[Array], parameters: Container[int], zero: Any) -> Array:
    """The output for ``inputs``, constants first. ``zero`` is hidden from the compiler, or None."""
    values = [_Value(a, True, None) if k in parameters else _data(a) for k, a in enumerate(inputs)]
    return _run(jaxpr, values, zero, tames_overflow(jaxpr))[0].array


def can_be_fenced(equation: Any) -> bool:
    """False for a loop, a branch or a function with its own rule, which run as they are."""
    return equation.primitive.name in CALLS or not inner_jaxprs(equation)


def _run(jaxpr: Any, inputs: list[_Value], zero: Any, tames: bool) -> list[_Value]:
    known = dict(zip([*jaxpr.constvars, *jaxpr.invars], inputs, strict=True))

    def read(variable: Any) -> _Value:
        if not isinstance(variable, jaxprs.Literal):
            return known[variable]
        return _data(variable.val)

    for equation in jaxpr.eqns:
        operands = [read(variable) for variable in equation.invars]
        if equation.primitive.name in CALLS:
            (inner,) = inner_jaxprs(equation)
            constants = map(_data, inner.consts)
            results = _run(inner, [*constants, *operands], zero, tames)
        else:
            results = _apply(equation, operands, zero, tames)
            results = _with_entries(equation, operands, results)
        known.update(zip(equation.outvars, results, strict=True))
    return [read(variable) for variable in jaxpr.outvars]


def _apply(equation: Any, operands: list[_Value], zero: Any, tames: bool) -> list[_Value]:
    name, arrays = equation.primitive.name, [operand.array for operand in operands]
    moves = any(operand.moves for operand in operands)
    elementwise = name in _ELEMENTWISE or not any(
        v.aval.shape for v in (*equation.invars, *equation.outvars)
    )
    pole = _pole(equation, operands) if elementwise else None
    tests = [] if pole is None else [pole]
    overflows = tames and elementwise and name in GROWING
    if overflows:
        tests.append(lambda given=arrays: _is_huge(_bind(equation, lax.stop_gradient(given))[0]))  # type: ignore[misc]
    if elementwise:
        tests += [_still_at(o, jnp.isinf) for o in operands if o.may_be_infinite and o.is_still]

    # Selecting on both sides discards the NaN in forward and in reverse mode.
    frozen = _any(tests)() if moves and tests and name != "select_n" else None
    if frozen is not None:
        arrays = [_freeze(frozen, array) for array in arrays]
    if zero is not None and name == "mul":
        literal = [isinstance(v, jaxprs.Literal) and v.val == 0 for v in equation.invars]
        arrays = [_fenced(a, zero) if is_0 else a for a, is_0 in zip(arrays, literal, strict=True)]
    divides = name == "div" and moves and _is_float(arrays[0])
    results = [divide(*jnp.broadcast_arrays(*arrays))] if divides else _bind(equation, arrays)
    if zero is not None and name in _ARITHMETIC:
        results = [_fenced(result, zero) for result in results]
    if frozen is not None:
        results = [_freeze(frozen, result) for result in results]

    is_still = _stillness(name, operands, tests) if elementwise else None
    infinite = overflows or (pole is not None and name not in ("sqrt", "cbrt"))
    infinite |= any(operand.may_be_infinite for operand in operands)
    return [_Value(r, moves, is_still if moves else _always, infinite) for r in results]


def _with_entries(equation: Any, operands: list[_Value], results: list[_Value]) -> list[_Value]:
    """Take p[0] straight from the number that went into p, so that no array is made for a row."""
    given = [o.entries if np.ndim(o.array) else _boxed(o) for o in operands]
    if any(entries is None for entries in given) or not (moved := rearranged(equation, given)):
        return results
    pairs = zip(results, moved, strict=True)
    return [r._replace(entries=entries) if entries.ndim else entries.item() for r, entries in pairs]


def _boxed(value: _Value) -> np.ndarray:
    box = np.empty((), object)
    box[()] = value
    return box


def _bind(equation: Any, arrays: list[Any]) -> list[Any]:
    """One equation, through JAX's own interpreter, which knows how to call every primitive."""
    variables = [jaxprs.Var(v.aval) for v in equation.invars]
    alone = _blank_jaxpr().replace(
        invars=variables, outvars=equation.outvars, eqns=[equation.replace(invars=variables)]
    )
    return jax.core.eval_jaxpr(alone, [], *arrays)


@cache
def _blank_jaxpr() -> Any:
    return jax.make_jaxpr(lambda: ())()


def _pole(equation: Any, operands: list[_Value]) -> Callable[[], Any] | None:
    """The test for an operand that stays on its operation's singular point, if it can."""
    name, place = equation.primitive.name, _SINGULAR_OPERAND.get(equation.primitive.name)
    if name == "integer_pow" and equation.params["y"] < 0:
        place = 0
    if place is None or isinstance(equation.invars[place], jaxprs.Literal):
        return None
    exponent = equation.invars[-1]
    if name == "pow" and isinstance(exponent, jaxprs.Literal) and exponent.val in range(16):
        return None
    return _still_at(operands[place], _is_zero) if operands[place].is_still else None


def _stillness(name: str, operands: list[_Value], frozen: list[Any]) -> Callable[[], Any] | None:
    """When the result of an operation stays put as the parameters change."""
    reasons, tests = list(frozen), [operand.is_still for operand in operands]
    if all(tests):
        reasons.append(lambda: reduce(jnp.logical_and, [test() for test in tests if test]))
    factors = {"mul": operands, "div": operands[:1]}.get(name, [])
    reasons += [_still_at(factor, _is_zero) for factor in factors if factor.is_still]
    if name in ("max", "min"):
        beats = jnp.greater_equal if name == "max" else jnp.less_equal
        for one, other in (operands, operands[::-1]):
            if one.is_still:
                reasons.append(_still_at(one, lambda a, b=other.array: beats(a, b)))  # type: ignore[misc]
    if name == "select_n":
        for index, case in enumerate(operands[1:]):
            if case.is_still:
                reasons.append(_still_at(case, lambda _, k=index: operands[0].array == k))  # type: ignore[misc]
    return _any(reasons) if reasons else None


def _still_at(value: _Value, test: Callable[[Any], Any]) -> Callable[[], Any]:
    return lambda: value.is_still() & test(value.array)  # type: ignore[misc]


def _any(tests: list[Callable[[], Any]]) -> Callable[[], Any]:
    """Put off until needed, so that a function with no singular operation gains nothing."""
    return cache(lambda: reduce(jnp.logical_or, [test() for test in tests]))


def _data(array: Any) -> _Value:
    return _Value(array, False, _always)


def _always() -> bool:
    return True


def _is_zero(array: Any) -> Any:
    return array == 0


def _is_huge(array: Any) -> Any:
    """So large that its derivatives would overflow."""
    return abs(array) > float(jnp.finfo(array.dtype).max) ** 0.9


def _is_float(array: Any) -> bool:
    return jnp.issubdtype(jnp.result_type(array), jnp.floating)


def _freeze(frozen: Array, array: Any) -> Any:
    if not isinstance(array, jax.core.Tracer) or not _is_float(array):
        return array
    return jnp.where(frozen, lax.stop_gradient(array), array)


def _fenced(array: Any, zero: Array) -> Any:
    return _fence(array, zero) if _is_float(array) else array


@jax.custom_jvp
def _fence(array: Array, zero: Array) -> Array:
    """The same bits, by an integer operation that no floating-point identity reaches across."""
    whole = jnp.dtype(f"uint{8 * array.dtype.itemsize}")
    bits = lax.bitcast_convert_type(array, whole) ^ zero.astype(whole)
    return lax.bitcast_convert_type(bits, array.dtype)


_fence.defjvp(lambda primals, tangents: (_fence(*primals), tangents[0]))
