"""An x axis that shows dates, for a fit that counts days from one."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter, date2num

from bootfit.inputs.dates import epoch_of


class Abscissa(NamedTuple):
    name: str
    #: For dates, matplotlib's number for the fit's x = 0. Others can then be drawn on the axes.
    zero: float | None = None

    def place(self, x: Any) -> Any:
        return x + (self.zero or 0.0)

    def set_ticks(self, ax: Any) -> None:
        if self.zero is not None:
            ax.xaxis_date()
            ax.xaxis.set_major_locator(locator := AutoDateLocator(minticks=3, maxticks=8))
            ax.xaxis.set_major_formatter(ConciseDateFormatter(locator))
            ax.tick_params("x", which="minor", bottom=False, top=False)


def abscissa_of(fit: Any, options: Mapping[str, Any]) -> Abscissa:
    """That of a fit of one variable. Dates have no logarithm, so a log axis keeps the days."""
    (column,) = jax.tree.leaves(fit._solved.job.dataset.columns.x)
    epoch = epoch_of(column.unit)
    if epoch is None or options.get("xscale") == "log":
        return Abscissa(next(iter(fit.labels.values())))
    name = (column.name or "date") + f" [{epoch.clock}]" * bool(epoch.clock)
    return Abscissa(name, float(date2num(epoch.instant)))
