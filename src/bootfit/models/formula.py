"""A curve written as text, such as ``a*exp(-x/tau) + c``. It is parsed, and never run as code."""

import math
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax.scipy import special

from bootfit import functions
from bootfit.core.parameters import Parameters
from bootfit.errors import InputError

MOST_CHARACTERS, MOST_NESTED, MOST_PARAMETERS = 2000, 40, 100

_OF_ONE = "exp expm1 log log10 log2 log1p sqrt cbrt abs sign sin cos tan sinh cosh tanh sinc"
_INVERSES = ("sin", "cos", "tan", "sinh", "cosh", "tanh")
#: By name, each function and how many arguments it takes.
FUNCTIONS: dict[str, tuple[Callable[..., Any], int]] = {
    **{name: (getattr(jnp, name), 1) for name in _OF_ONE.split()},
    **{
        f"{arc}{name}": (getattr(jnp, f"arc{name}"), 1)
        for name in _INVERSES
        for arc in ("a", "arc")
    },
    **{name: (getattr(special, name), 1) for name in ("erf", "erfc", "gamma", "gammaln", "expit")},
    **{name: (getattr(jnp, name), 2) for name in ("minimum", "maximum", "hypot", "arctan2")},
    "ln": (jnp.log, 1),
    "min": (jnp.minimum, 2),
    "max": (jnp.maximum, 2),
    "pow": (jnp.power, 2),
    "where": (lambda test, yes, no: jnp.where(test != 0, yes, no), 3),
    "erfcx": (functions.erfcx, 1),
    "gaussian": (functions.gaussian, 2),
    "lorentzian": (functions.lorentzian, 2),
    "voigt": (functions.voigt, 3),
}
CONSTANTS = {"pi": math.pi, "π": math.pi}

_TESTS = {"<": jnp.less, "<=": jnp.less_equal, ">": jnp.greater, ">=": jnp.greater_equal}
#: The operators that group from the left, from the loosest.
_LEVELS: tuple[Mapping[str, Callable[..., Any]], ...] = (
    {sign: lambda a, b, test=test: 1.0 * test(a, b) for sign, test in _TESTS.items()},
    {"+": jnp.add, "-": jnp.subtract},
    {"*": jnp.multiply, "/": jnp.divide},
)
_SPELLINGS = str.maketrans(
    {"−": "-", "–": "-", "×": "*", "·": "*", "²": "^2", "³": "^3", "≤": "<=", "≥": ">="}
)
#: Such as "y =", which only names the result.
_LEFT_SIDE = re.compile(r"^\s*\w+(\(\s*\w+\s*\))?\s*=(?!=)")
_TOKEN = re.compile(
    r"(?P<number>([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?)"
    r"|(?:(?:np|jnp|numpy|math)\.)?(?P<name>[^\W\d]\w*(\[[0-9, ]+\])?)"
    r"|\{(?P<quoted>[^{}]+)\}|(?P<sign>\*\*|[<>]=|\S)"
)


class _Step(NamedTuple):
    """Replaces the last values that it ``takes`` by a function of them."""

    function: Callable[..., Any]
    takes: int


class Formula:
    """Called like ``f(x, **params)``. Any name but a variable, a function or pi is a parameter.

    ``variables`` are the keys of a dict x; or x and any other names for one array; or else a name
    for each entry of a tuple.
    """

    def __init__(self, text: str, variables: tuple[str, ...] = ("x",)) -> None:
        self.text, self.variables = text, tuple(variables)
        self._steps = _Parser(text).steps
        names = dict.fromkeys(step for step in self._steps if isinstance(step, str))
        self.parameters = tuple(name for name in names if name not in self.variables)
        for name in names:
            if not name.isidentifier():
                raise InputError(f"the formula has {name!r}, where it needs a plain name")
        if len(self.parameters) == len(names):
            raise InputError(f"the formula does not use {' or '.join(variables)}")
        if not 0 < len(self.parameters) <= MOST_PARAMETERS:
            raise InputError(
                f"the formula has {len(self.parameters)} parameters, not 1 to {MOST_PARAMETERS}"
            )

    @property
    def arguments(self) -> tuple[str, tuple[str, ...]]:
        return self.text, self.variables

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self.arguments

    def __repr__(self) -> str:
        return f"Formula({self.text!r})"

    def __call__(self, x: Any, /, **params: Any) -> Any:
        known = params | {
            name: x[name] if isinstance(x, Mapping) else x if "x" in self.variables else x[k]
            for k, name in enumerate(self.variables)
        }
        return _evaluate(self._steps, known)


class Expression:
    """A formula in a fit's parameters, such as ``age = log(1 + slope)/1.42e-11``.

    An entry of an array is written ``c[2]``, and any other name in braces, as in ``{x^2}``.
    """

    def __init__(self, text: str, parameters: Parameters) -> None:
        left = _LEFT_SIDE.match(text)
        self.name = (left[0].removesuffix("=") if left else text).strip()
        self._parameters, self._steps = parameters, _Parser(text).steps
        for name in self._steps:
            if isinstance(name, str) and name not in (*parameters.names, *parameters.labels):
                listed = (n if re.fullmatch(r"\D\w*", n) else f"{{{n}}}" for n in parameters.names)
                raise InputError(
                    f"the formula names {name!r}, which is not a parameter; the parameters are "
                    f"{', '.join(listed)}"
                )
        # A polynomial's term x^2 would otherwise be read as the square of its term x.
        bare = re.sub(r"\{.*?\}|\s", "", text.translate(_SPELLINGS)).replace("**", "^")
        for name in parameters.names:
            if re.search(r"\W", name) and re.search(rf"(?<!\w){re.escape(name)}(?!\w)", bare):
                raise InputError(
                    f"{name} in the formula is ambiguous; write {{{name}}} for the parameter of "
                    "that name, or put each of its parts in braces"
                )

    def __call__(self, params: Mapping[str, Any]) -> Any:
        known = dict(params)
        for name, value in params.items():
            if self._parameters.shape_of(name):
                known |= zip(self._parameters.labels_of([name]), value.ravel(), strict=True)
        return _evaluate(self._steps, known)


def _evaluate(steps: list[float | str | _Step], known: Mapping[str, Any]) -> Any:
    values: list[Any] = []
    for step in steps:
        if isinstance(step, _Step):
            values[-step.takes :] = [step.function(*values[-step.takes :])]
        else:
            values.append(known[step] if isinstance(step, str) else step)
    return values[0]


def _power(base: Any, exponent: Any) -> Any:
    """A whole power is a product, which has a derivative for a negative base too."""
    whole = isinstance(exponent, float) and exponent.is_integer() and abs(exponent) < 100
    return jnp.power(base, int(exponent) if whole else exponent)


def _negative(value: Any) -> Any:
    return -value


class _Parser:
    """By recursive descent, to numbers, names and steps in the order of their evaluation."""

    def __init__(self, text: str) -> None:
        if len(text) > MOST_CHARACTERS:
            raise InputError(
                f"the formula has {len(text):,} characters; the limit is {MOST_CHARACTERS:,}"
            )
        self._text = _LEFT_SIDE.sub("", text).translate(_SPELLINGS)
        self._tokens, self._place, self._depth = list(_TOKEN.finditer(self._text)), 0, 0
        self.steps: list[float | str | _Step] = []
        self._expression(0)
        if self._place < len(self._tokens):
            raise self._complaint("an operator such as *")

    def _take(self, *signs: str) -> str | None:
        found = self._tokens[self._place]["sign"] if self._place < len(self._tokens) else None
        self._place += found in signs
        return found if found in signs else None

    def _expression(self, level: int) -> None:
        if level == len(_LEVELS):
            return self._signed()
        self._expression(level + 1)
        while sign := self._take(*_LEVELS[level]):
            self._expression(level + 1)
            self.steps.append(_Step(_LEVELS[level][sign], 2))

    def _signed(self) -> None:
        self._depth += 1
        if self._depth > MOST_NESTED:
            raise InputError(f"the formula is nested over {MOST_NESTED} deep, the limit")
        if sign := self._take("-", "+"):
            self._signed()
            self.steps += [_Step(_negative, 1)] * (sign == "-")
        else:
            self._atom()
            if self._take("^", "**"):
                self._signed()
                self.steps.append(_Step(_power, 2))
        self._depth -= 1

    def _atom(self) -> None:
        if self._take("("):
            self._expression(0)
            return self._close()
        token = self._tokens[self._place] if self._place < len(self._tokens) else None
        if token is None or token["sign"]:
            raise self._complaint("a number, a name or (")
        self._place += 1
        if token["number"]:
            self.steps.append(float(token["number"]))
        elif token["quoted"]:
            self.steps.append(token["quoted"])
        elif self._take("("):
            self._call(token["name"])
        else:
            name = re.sub(r", *", ", ", token["name"])
            self.steps.append(CONSTANTS.get(name, name))

    def _call(self, name: str) -> None:
        if name not in FUNCTIONS:
            raise InputError(
                f"the formula calls {name!r}, which is not among its functions: "
                f"{', '.join(sorted(FUNCTIONS))}. For a product, write {name}*(...)"
            )
        count = 1
        self._expression(0)
        while self._take(","):
            self._expression(0)
            count += 1
        self._close()
        if count != FUNCTIONS[name][1]:
            raise InputError(
                f"{name} takes {FUNCTIONS[name][1]} in a formula, not {count} arguments"
            )
        self.steps.append(_Step(*FUNCTIONS[name]))

    def _close(self) -> None:
        if not self._take(")"):
            raise self._complaint("an operator or )")

    def _complaint(self, wanted: str) -> InputError:
        if self._place == len(self._tokens):
            return InputError(f"the formula ends where it needs {wanted}")
        token = self._tokens[self._place]
        before = self._text[: token.start()].strip()[-20:]
        where = f"after {before!r}" if before else "at its start"
        return InputError(f"the formula has {token[0]!r} {where}, where it needs {wanted}")
