"""Turning a user's function into a pytree that is safe to cache compiled code on."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core as jaxprs
from jax.extend.core import primitives

from bootfit.core.equations import all_equations, compound, inner_jaxprs
from bootfit.core.objective import STATIC
from bootfit.errors import InputError
from bootfit.models.evaluation import can_be_fenced, evaluate
from bootfit.models.modes import in_both_modes
from bootfit.models.structure import depends_through

_NUMPY_MISTAKES = (jax.errors.TracerArrayConversionError, jax.errors.ConcretizationTypeError)
#: How tracing fails when a function is handed a number where it expects a vector, or the reverse.
WRONG_SHAPE = (TypeError, IndexError, ValueError)
NEEDS_SECOND_DERIVATIVES = (
    "this fit needs the function's second derivatives, and JAX has only its first; write the "
    "derivative with jax.numpy, or give it a jax.custom_jvp rule of its own. A curve that is "
    "fitted by plain least squares needs only the first"
)
#: JAX differentiates these only once in their shape parameter.
_INCOMPLETE = ("igamma", "igammac")
_JAX_OPERATIONS = {
    value
    for module in (primitives, jax.lax)
    for value in vars(module).values()
    if isinstance(value, jaxprs.Primitive)
}
_LIBRARIES = (
    f"{Path(__file__).parents[1]}{os.sep}",
    *(
        str(Path(jax.__file__).parent / "_src" / part)
        for part in ("nn", "numpy", "scipy", "lax/other.py")
    ),
)


@dataclass(frozen=True)
class Computation:
    """Equal for two functions that compute the same thing, whatever their identity."""

    text: str
    constants: tuple[bytes, ...]
    #: The text and constants of the derivatives, if any follow a custom rule.
    rules: tuple[Any, ...]
    #: Python code that the text only names.
    callbacks: tuple[Any, ...]
    #: How many of the inputs are parameters; they come first.
    n_parameters: int
    #: Whether it lacks second derivatives in those.
    first_order: bool
    jaxpr: Any = field(compare=False)

    @property
    def is_transparent(self) -> bool:
        """Whether the text and constants settle all that it does, in any process."""
        return not self.callbacks and all(map(_is_transparent, all_equations(self.jaxpr)))

    @cached_property
    def forward_only(self) -> bool:
        """Whether it has derivatives in forward mode alone, as a ``while_loop`` has."""
        jaxpr = self.jaxpr
        if all(map(can_be_fenced, all_equations(jaxpr))) or _reverse_only(jaxpr):
            return False
        inputs = [*jaxpr.constvars, *jaxpr.invars]
        shapes = [jax.ShapeDtypeStruct(v.aval.shape, v.aval.dtype) for v in inputs]
        gradient = jax.grad(lambda values: evaluate(jaxpr, values, (), None).sum(), allow_int=True)
        try:
            jax.eval_shape(gradient, shapes)
        except TypeError, ValueError, RuntimeError:
            return True
        return False


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Traced:
    """A function of parameters and any further pytrees, with one output."""

    computation: Computation = field(metadata=STATIC)
    closed_over: list[Any]
    #: An integer 0 that the compiler cannot see, where it may otherwise reorder arithmetic.
    hidden_zero: Any = None

    def __call__(self, *arguments: Any) -> jax.Array:
        jaxpr, first = self.computation.jaxpr, len(self.closed_over)
        values = [*self.closed_over, *jax.tree.leaves(arguments)]
        inputs = [*jaxpr.constvars, *jaxpr.invars]
        typed = [jnp.asarray(v, i.aval.dtype) for v, i in zip(values, inputs, strict=True)]
        parameters = range(first, first + self.computation.n_parameters)
        if self.shape or not self.computation.forward_only:
            return evaluate(jaxpr, typed, parameters, self.hidden_zero)

        def of_vector(theta: jax.Array, *others: jax.Array) -> jax.Array:
            return evaluate(jaxpr, [*others[:first], *theta, *others[first:]], parameters, None)

        theta = jnp.stack(typed[first : parameters.stop])
        others = *typed[:first], *typed[parameters.stop :]
        return in_both_modes(of_vector, jax.jacfwd)((), theta, *others)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.computation.jaxpr.outvars[0].aval.shape

    @property
    def equations(self) -> Iterator[Any]:
        return all_equations(self.computation.jaxpr)

    def depends_through(self, operations: set[str], with_x: bool = False) -> bool:
        computation = self.computation
        return depends_through(computation.jaxpr, computation.n_parameters, operations, with_x)

    @property
    def reverse_only(self) -> bool:
        """Whether it can be differentiated only in reverse mode, as ODE solvers can."""
        return _reverse_only(self.computation.jaxpr)


def record(function: Callable[..., Any], *arguments: Any) -> Any:
    """The closed jaxpr of a user's function."""

    def call(*arguments: Any) -> Any:
        return jnp.asarray(function(*arguments)) * 1.0

    try:
        closed = jax.make_jaxpr(call)(*arguments)
    except (*_NUMPY_MISTAKES, ValueError) as error:
        if not isinstance(error, _NUMPY_MISTAKES) and "truth value" not in str(error):
            raise
        raise InputError(
            "the function must be written with jax.numpy so that it can be differentiated: "
            "`import jax.numpy as jnp`, then use jnp.exp for np.exp or math.exp, "
            "jax.scipy for scipy, and jnp.where for `if`"
        ) from error
    if jnp.issubdtype(closed.out_avals[0].dtype, jnp.complexfloating):
        raise InputError(
            "the function returns complex numbers, and the data are real; return the part that "
            "was measured, with jnp.abs, jnp.angle, .real or .imag"
        )
    return closed


def trace(function: Callable[..., Any], parameters: Any, *others: Any) -> Traced:
    """``function`` as it behaves now, with the arrays that it closes over as leaves.

    Caching on the function object would return stale fits after a global that it reads has
    changed, and would compile again for every new lambda.
    """
    closed, count = record(function, parameters, *others), len(jax.tree.leaves(parameters))
    has_rules = any(map(_has_rule, all_equations(closed)))
    may_lack = has_rules or any(e.primitive.name in _INCOMPLETE for e in all_equations(closed))
    highest, first_order = _derivatives(closed, count) if may_lack else (None, False)
    derivatives: list[Any] = [highest] if has_rules else []
    rules = [(str(d), *_as_bytes(d.consts), *_constants(d)) for d in derivatives]
    callbacks = [c for each in (closed, *derivatives) for c in _callbacks(each)]
    computation = Computation(
        str(closed),
        _constants(closed),
        tuple(rules),
        tuple(callbacks),
        count,
        first_order,
        # JAX's caches keep a static field alive, so it must hold no array or tracer.
        closed.with_consts([None] * len(closed.consts)),
    )
    return Traced(computation, list(closed.consts))


def traces_in(function: Any) -> list[Traced]:
    """A function of the whole array has one for each length."""
    return jax.tree.leaves(function, is_leaf=lambda entry: isinstance(entry, Traced))


def one_row(rows: Any, dtype: Any) -> Any:
    """The shape of one row of ``rows``, with floats in ``dtype``."""

    def describe_leaf(leaf: Any) -> jax.ShapeDtypeStruct:
        own = jnp.result_type(leaf)
        return jax.ShapeDtypeStruct(
            np.shape(leaf)[1:], dtype if jnp.issubdtype(own, jnp.floating) else own
        )

    return jax.tree.map(describe_leaf, rows)


def _derivatives(closed: Any, count: int) -> tuple[Any, bool]:
    """The trace of the second derivatives, or of the first and True if those are all it has.

    Tracing them also fixes each rule as it is now.
    """
    inputs = [*closed.constvars, *closed.invars]
    shapes = [jax.ShapeDtypeStruct(v.aval.shape, v.aval.dtype) for v in inputs]
    first = len(closed.consts)
    moving = [
        k for k, shape in enumerate(shapes) if k >= first and jnp.issubdtype(shape, jnp.floating)
    ]

    def value(*values: Any) -> Any:
        return jax.core.eval_jaxpr(closed, values[:first], *values[first:])[0]

    def along(function: Callable[..., Any], moving: list[int]) -> Callable[..., Any]:
        def derivative(*values: Any) -> Any:
            def moved(*new: Any) -> Any:
                return function(
                    *(dict(enumerate(values)) | dict(zip(moving, new, strict=True))).values()
                )

            at = [values[k] for k in moving]
            return jax.jvp(moved, at, at)

        return derivative

    parameters = moving[:count]
    if _reverse_only(closed):
        return jax.make_jaxpr(jax.jacrev(value, parameters))(*shapes), False
    # A rule may cover only the parameters, or only the first order.
    for derivative in (
        along(along(value, moving), moving),
        along(along(value, parameters), parameters),
    ):
        try:
            return jax.make_jaxpr(derivative)(*shapes), False
        except TypeError, ValueError, NotImplementedError:
            continue
    return jax.make_jaxpr(along(value, parameters))(*shapes), True


def _reverse_only(jaxpr: Any) -> bool:
    return any(
        equation.primitive.name.startswith("custom_vjp") for equation in all_equations(jaxpr)
    )


def _has_rule(equation: Any) -> bool:
    if compound(equation):
        return bool(inner_jaxprs(equation))
    return equation.primitive.name.startswith(("custom_jvp", "custom_vjp"))


def _is_transparent(equation: Any) -> bool:
    """Only JAX's own operations are, and rules for its functions or ours."""
    if operation := compound(equation):
        return type(operation).__module__.startswith("jax._src.numpy.")
    if _has_rule(equation):
        source = equation.params["call_jaxpr"].debug_info.func_filename
        return (source or "").startswith(_LIBRARIES)
    return equation.primitive in _JAX_OPERATIONS


def _callbacks(jaxpr: Any) -> Iterator[Any]:
    for equation in all_equations(jaxpr):
        if "callback" in equation.params:
            yield equation.params["callback"]


def _constants(jaxpr: Any) -> tuple[bytes, ...]:
    """The values that a jaxpr's text may abbreviate or leave out."""
    found: list[bytes] = []
    for equation in jaxpr.eqns:
        found += _as_bytes([v.val for v in equation.invars if isinstance(v, jaxprs.Literal)])
        for inner in inner_jaxprs(equation):
            found += _as_bytes(inner.consts)
            found += _constants(inner)
    return tuple(found)


def _as_bytes(values: Any) -> list[bytes]:
    return [np.asarray(v).tobytes() for v in values if not isinstance(v, jax.core.Tracer)]
