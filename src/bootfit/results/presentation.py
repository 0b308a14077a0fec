"""The ways to show or store a result. Their code sits above the results, and loads on use."""

from os import PathLike
from typing import Any

import numpy as np

from bootfit.core.status import Flag, Status


class Presented:
    """What fits and bootstraps share."""

    def summary(self, level: float = 0.95, method: str | None = None) -> str:
        """A short table, rounded to the errors."""
        import bootfit.reports as reports

        return reports.text(self, level, method)

    def latex(self, level: float = 0.95, method: str | None = None) -> str:
        import bootfit.reports as reports

        return reports.latex(self, level, method)

    def table(self, level: float | None = 0.95, method: str | None = None) -> Any:
        """A pandas data frame with a row for each fit; ``level=None`` leaves out the intervals."""
        import bootfit.reports as reports

        return reports.table(self, level, method)

    def plot(self, ax: Any = None, **options: Any) -> Any:
        """A fit with its data, or a bootstrap's corner plot; ``bootfit.plots`` has the rest."""
        import bootfit.plots as plots

        return plots.plot(self, ax, **options)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the result with its data to a file that ``bootfit.load`` opens."""
        from bootfit.results.storage import save

        save(self, path)

    def __repr__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        import bootfit.reports as reports

        return reports.html(self)


def status_names(status: np.ndarray, flags: Any = 0) -> np.ndarray:
    """The name of each failure or, for a sound solve, of its chief flag."""
    flags = np.asarray(flags, np.int16)
    chief = np.frexp(flags & -flags)[1]
    names = ["ok", *(str(f.name).lower() for f in Flag), *(s.name.lower() for s in Status)]
    return np.array(names, object)[np.where(status == Status.OK, chief, status + len(Flag) + 1)]
