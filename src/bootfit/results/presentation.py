"""The ways to show or store a result."""

from collections.abc import Iterator
from math import prod
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np

from bootfit import reports
from bootfit.batch.archive import write_archive
from bootfit.core.status import Flag, Status
lazy from bootfit import plots

_CHIEF_FLAGS = np.array(
    [next((str(f.name).lower() for f in Flag if f & bits), "ok") for bits in range(256)], object
)


class Presented:
    """What fits and bootstraps share."""

    shape: tuple[int, ...]

    def _pick(self, member: int) -> Self:
        raise NotImplementedError

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a single fit has no length; its number of rows is fit.n")
        return prod(self.shape)

    def __iter__(self) -> Iterator[Self]:
        """The members of a batch, in the order of ``groups`` or of its flattened axes."""
        return map(self._pick, range(len(self)))

    def __bool__(self) -> bool:
        return True

    def _content(self) -> tuple[str, dict[str, Any]]:
        raise NotImplementedError

    def summary(self, level: float = 0.95, method: str | None = None) -> str:
        """A short table, rounded to the errors. ``level`` and ``method`` are as for ``interval``.

        Examples
        --------
        >>> print(fit.summary(level=0.68))
        """
        return reports.text(self, level, method)

    def latex(self, level: float = 0.95, method: str | None = None) -> str:
        """An equation for a line or plane, and otherwise a ``tabular``, as text.

        The offsets on each value reach the ends of its interval at ``level``.

        Examples
        --------
        >>> print(fit.latex(level=0.68))
        """
        return reports.latex(self, level, method)

    def table(self, level: float | None = 0.95, method: str | None = None) -> Any:
        """A pandas data frame with a row for each fit; ``level=None`` leaves out the intervals.

        Returns
        -------
        pandas.DataFrame
            With columns such as ``slope``, ``slope_stderr``, ``slope_low`` and ``slope_high``.

        Examples
        --------
        >>> fits.table(method="hessian").to_csv("sites.csv")
        """
        return reports.table(self, level, method)

    def plot(self, ax: Any = None, **options: Any) -> Any:
        """A fit with its data, or a bootstrap's corner plot; ``bootfit.plots`` has the rest.

        Returns
        -------
        matplotlib.axes.Axes or matplotlib.figure.Figure
            The axes of one panel, or the figure of several.

        Examples
        --------
        >>> fit.plot(xlabel="dose", xscale="log").figure.savefig("fit.pdf")
        """
        return plots.plot(self, ax, **options)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the result with its data to a file that ``bootfit.load`` opens.

        Examples
        --------
        >>> boot.save("boot.npz")
        """
        write_archive(Path(path), *self._content())

    def __repr__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        return reports.html(self)


def status_names(status: np.ndarray, flags: Any = 0) -> np.ndarray:
    """The name of each failure or, for a sound solve, of its chief flag."""
    failures = np.array([s.name.lower() for s in Status], object)
    return np.where(status == Status.OK, _CHIEF_FLAGS[flags], failures[status])
