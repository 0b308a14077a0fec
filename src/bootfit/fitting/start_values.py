"""The parameters of a user's function, with the starts and bounds that were given for them."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from bootfit.core.parameters import Parameters
from bootfit.errors import InputError
from bootfit.fitting.settings import pairs
from bootfit.models.formula import Formula


class _Arguments(NamedTuple):
    """What a function takes after x."""

    names: list[str]
    defaults: dict[str, Any]
    #: Whether ``*more`` follows them.
    open_ended: bool

    @classmethod
    def of(cls, f: Callable[..., Any]) -> _Arguments:
        if isinstance(f, Formula):
            return cls(list(f.parameters), {}, False)
        names: list[str] = []
        defaults: dict[str, Any] = {}
        for argument in list(inspect.signature(f).parameters.values())[1:]:
            if argument.kind in (argument.VAR_POSITIONAL, argument.VAR_KEYWORD):
                return cls(names, defaults, argument.kind == argument.VAR_POSITIONAL)
            names.append(argument.name)
            if argument.default is not argument.empty:
                defaults[argument.name] = argument.default
        return cls(names, defaults, False)


def named_start(f: Any, given: Any, fixed: Mapping[str, Any] | None) -> dict[str, Any]:
    """The starts by name, with None for a parameter that needs one and has none."""
    names, defaults, open_ended = _Arguments.of(f)
    if isinstance(f, Formula):
        Parameters.scalars(names).check("start", given if isinstance(given, Mapping) else ())
        Parameters.scalars([*names, "scatter"]).check("fixed", fixed)
    if given is None:  # a default such as mode="same" marks a setting
        return dict.fromkeys(name for name in names if _is_numeric(defaults.get(name, 0)))
    if not isinstance(given, Mapping):
        places = names + [f"p{k}" for k in range(len(names), len(given) * open_ended)]
        if len(given) > len(places):
            raise InputError(f"start has {len(given)} values, but f has {len(places)} parameters")
        given = dict(zip(places, given, strict=False))
    missing = set(names) - {*given, *defaults, *(fixed or ())}
    if not missing or not set(given) <= set(names):
        return dict(given)
    return {name: given.get(name) for name in names if name in given or name in missing}


def completed(
    start: Mapping[str, Any], bounds: Any
) -> tuple[dict[str, Any], dict[str, tuple[Any, Any]], tuple[str, ...]]:
    """The starts and the bounds with numbers in place of None, and the names that had no start."""
    if not start:
        raise InputError("start is empty; give a value for each parameter to fit")
    closed = {
        name: (-np.inf if low is None else low, np.inf if high is None else high)
        for name, (low, high) in (pairs("bounds", bounds, "(0, None)") or {}).items()
    }
    unknown = {n: _placeholder(*closed.get(n, (0, 2))) for n in start if start[n] is None}
    return {**start, **unknown}, closed, tuple(unknown)


def _placeholder(low: Any, high: Any) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        low, high = np.asarray(low, float), np.asarray(high, float)
        inside = np.where(np.isinf(low), high - abs(high) - 1, low + abs(low) + 1)
        inside = np.where(np.isfinite(high - low), (low + high) / 2, inside)
    return np.where((low < 1) & (high > 1), 1.0, inside)


def _is_numeric(value: Any) -> bool:
    numbers = int | float | np.number | np.ndarray | jax.Array
    return isinstance(value, numbers) and not isinstance(value, bool)
