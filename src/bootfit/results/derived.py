"""A number that follows from a fit, with its uncertainty."""

from typing import Any, Self

import numpy as np

from bootfit import reports
from bootfit.errors import InputError
from bootfit.inference import derived
from bootfit.inputs.dates import Epoch


class Derived(derived.Derived):
    """The result of ``derive`` or ``invert``: a named tuple that prints rounded to its error.

    Attributes
    ----------
    value, stderr
        Of the batch's shape, followed by that of the function's result or of the readings.
    interval
        ``(low, high)``, each of that shape, with its ``method`` and any ``note``.
    samples
        From a bootstrap, the value in each replicate, on a last axis; otherwise None.
    name, level
        What it is printed as, and the level of the interval.

    Examples
    --------
    >>> print(fit.derive("half_life = tau*log(2)"))
    half_life = 1.386 ± 0.021, 95% interval [1.343, 1.429]
    """

    name: str = ""
    level: float | None = None
    #: The date from which the value counts days, if it does.
    epoch: Epoch | None = None

    @classmethod
    def of(cls, numbers: Any, name: str, level: float, epoch: Epoch | None = None) -> Self:
        """From the tuple's fields."""
        found = cls(*numbers)
        found.name, found.level, found.epoch = name, level, epoch
        return found

    @property
    def dates(self) -> tuple[Any, ...]:
        """For an inverse on an x of dates: the value, low and high as ``datetime64``, or NaT."""
        if self.epoch is None:
            raise InputError("only the inverse of a fit whose x holds dates is a date")
        days = np.array([self.value, *self.interval])
        milliseconds = np.where(abs(days) < 1e9, np.round(days * 86_400_000), np.nan)
        return tuple(self.epoch.instant.astype("M8[ms]") + milliseconds.astype("m8[ms]"))

    def __repr__(self) -> str:
        return reports.quantity(self)
