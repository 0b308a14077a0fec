"""Intervals that know their method, and the quantiles that set their width."""

from typing import Any, Self

import numpy as np
import scipy

from bootfit.errors import InputError


class Interval(tuple):
    """A ``(low, high)`` pair with the name of the ``method`` that gave it.

    ``note`` is empty, or says what kept an end from being found or made it wider.
    """

    method: str
    note: str

    def __new__(cls, low: Any, high: Any, method: str, note: str = "") -> Self:
        interval = super().__new__(cls, (low, high))
        interval.method, interval.note = method, note
        return interval

    def __getnewargs__(self) -> tuple[Any, ...]:
        return (*self, self.method, self.note)

    @property
    def low(self) -> Any:
        return self[0]

    @property
    def high(self) -> Any:
        return self[1]

    def __repr__(self) -> str:
        note = f", note={self.note!r}" if self.note else ""
        return f"Interval({self.low}, {self.high}, method={self.method!r}{note})"


def tail_probability(level: float) -> float:
    if not isinstance(level, float | np.floating) or not 0 < level < 1:
        raise InputError(f"level must lie between 0 and 1, as in 0.95; got {level!r}")
    return (1 - float(level)) / 2


def normal_quantile(level: float) -> float:
    return -scipy.special.ndtri(tail_probability(level))


def student_quantile(level: float, dof: Any) -> Any:
    # A batch has few distinct values, and the inverse is slow.
    distinct, back = np.unique(dof, return_inverse=True)
    return -scipy.special.stdtrit(distinct, tail_probability(level))[back].reshape(np.shape(dof))


def check_method(method: str | None, methods: tuple[str, ...]) -> None:
    if method is not None and method not in methods:
        raise InputError(f"method must be one of {', '.join(methods)}; got {method!r}")
