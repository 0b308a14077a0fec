"""A number that follows from a fit, with its uncertainty."""

from typing import Any, Self

from bootfit import reports
from bootfit.inference import derived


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

    @classmethod
    def of(cls, numbers: Any, name: str, level: float) -> Self:
        found = cls(*numbers)
        found.name, found.level = name, level
        return found

    def __repr__(self) -> str:
        return reports.quantity(self)
