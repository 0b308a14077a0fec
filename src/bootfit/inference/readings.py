"""The noise of a new reading of y, from what the user says of it and what the fit knows."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any, Self

import numpy as np

from bootfit.core.data import Data, Relative
from bootfit.errors import InputError
from bootfit.inference import bands, corrections
from bootfit.inference.intervals import normal_quantile
from bootfit.inference.solved import Solved
from bootfit.inputs.columns import Column, MeasuredColumn, in_unit, read_column, read_variable
from bootfit.inputs.dataset import measured_rows
from bootfit.inputs.relative import read_relative
from bootfit.inputs.units import error_in_unit
from bootfit.inputs.variables import with_cells_used


@dataclass(frozen=True)
class Readings:
    """Each array has the shape (members, readings or 1, 1), to meet a last axis of trial x."""

    solved: Solved
    y: np.ndarray
    #: The shape of one member's readings.
    shape: tuple[int, ...]
    #: The error is √(floor² + (share × mean)²). None stands for the noise that the fit found.
    error: tuple[np.ndarray, np.ndarray] | None
    repeats: int

    @classmethod
    def read(cls, solved: Solved, y: Any, yerr: Any, repeats: int) -> Self:
        if not isinstance(repeats, Integral) or repeats < 1:
            raise InputError(f"repeats must be a whole number from 1 up; got {repeats!r}")
        dataset = solved.job.dataset
        column = read_variable("y", np.array(y) if isinstance(y, str) else y)
        if isinstance(column, MeasuredColumn):
            if (column.upper | column.lower).any():
                raise InputError("y holds a limit; an inverse needs a value")
            if yerr is None:
                own = with_cells_used(Data(y=column), None).yerr
                yerr = error_in_unit(own, in_unit(column, dataset.columns.y.unit, "y")).values
        column = in_unit(column, dataset.columns.y.unit, "the data")
        column = Column("y", column.filled, unit=dataset.columns.y.unit)
        shape = column.shape[-1:] if dataset.shape else column.shape

        def spread(argument: str, values: Any) -> np.ndarray:
            wanted = dataset.shape + (shape if np.ndim(values) else ())
            try:
                return np.broadcast_to(values, wanted).reshape(len(dataset), -1, 1)
            except ValueError:
                raise InputError(
                    f"{argument} has shape {np.shape(values)}, which does not broadcast to "
                    f"{wanted}; the readings go on the last axis"
                ) from None

        if yerr is None:
            error = _error_of_rows(solved)
        elif _counts(solved):
            raise InputError("a count's noise follows from its mean, so it takes no yerr")
        else:
            floor, share = _given_error(yerr, column)
            error = spread("yerr", floor), spread("yerr", share)
        return cls(solved, spread("y", column.values), shape, error, repeats)

    def variance(self, mean: np.ndarray) -> np.ndarray:
        """Of the reading, where its true value is ``mean``."""
        solved, fits = self.solved, self.solved.fits
        factor = _each(fits["inflation"] * fits["dispersion"])
        scatter = _each(fits["params"][:, -1]) if solved.form.has_scatter else 0.0
        if _counts(solved):
            return factor * np.maximum(mean, 0) / self.repeats
        if self.error is None:
            return factor * (scatter**2 if solved.form.has_scatter else 1) / self.repeats
        if not has_errors(solved):
            return self._error_at(mean) ** 2
        return factor * (scatter**2 + (self._error_at(mean) * _error_scale(solved)) ** 2)

    def reach(self, mean: np.ndarray, of_mean: np.ndarray, level: float) -> np.ndarray:
        """The half-width of the reading's prediction band, from that of the confidence band."""
        solved = self.solved
        if self.error is not None and has_errors(solved):
            parts = np.broadcast_arrays(of_mean, self._error_at(mean))
            known = np.isfinite(parts[0] + parts[1])
            flat = (np.where(known, part, 1).reshape(len(mean), -1) for part in parts)
            half = bands.with_new_point(solved, level, *flat).reshape(known.shape)
            return np.where(known, half, np.nan)
        if _counts(solved):
            noise = _each(solved.standard_errors_at(level)) * np.sqrt(self.variance(mean))
        elif self.error is None:
            none = np.zeros((len(mean), 1))
            noise = _each(bands.with_new_point(solved, level, none, none)) / np.sqrt(self.repeats)
        else:
            noise = normal_quantile(level) * self._error_at(mean)
        return np.hypot(of_mean, noise)

    def _error_at(self, mean: np.ndarray) -> np.ndarray:
        assert self.error is not None
        return np.hypot(self.error[0], self.error[1] * mean) / np.sqrt(self.repeats)


def has_errors(solved: Solved) -> bool:
    """If not, the noise that the fit found is that of the measurements themselves."""
    return corrections.has_errors(solved.job)


def _counts(solved: Solved) -> bool:
    return solved.job.model.noise is not None and not solved.job.model.noise.additive


def _each(values: Any) -> np.ndarray:
    return np.reshape(values, (-1, 1, 1))


def _error_scale(solved: Solved) -> np.ndarray:
    return _each(solved.fits.get("error_scale", 1))


def _given_error(yerr: Any, y: Column) -> tuple[np.ndarray, np.ndarray]:
    """The floor and the share."""
    share = np.zeros(())
    if isinstance(yerr, Relative):
        shares = read_relative("yerr", yerr, y, None).share
        assert shares is not None
        yerr, share = yerr.floor, shares.filled
    floor = error_in_unit(read_column("yerr", yerr), y).filled
    if np.any(floor < 0):
        raise InputError("yerr is negative; give its size")
    return floor, share


def _error_of_rows(solved: Solved) -> tuple[np.ndarray, np.ndarray] | None:
    """The floor and the share that all of a member's rows have."""
    dataset = solved.job.dataset

    def common(of: Any) -> np.ndarray:
        def summarise(data: Data) -> np.ndarray:
            measured = measured_rows(data)
            variance = data.cov[..., -1, -1] if data.cov is not None else _squared(data.yerr)
            values = np.ma.array(of(data, variance) + 0 * data.y, mask=~measured)
            # Taking a share's part from the variance leaves rounding of the variance's size.
            rounding = 1e-9 * np.max(variance + 0 * data.y, 1, where=measured, initial=0)
            equal = np.ma.ptp(values, 1) <= 1e-6 * values.max(1) + rounding * (of is of_floor)
            return np.where(equal.filled(True), values.min(1).filled(0), np.nan)

        return np.sqrt(np.maximum(dataset.for_each_member(summarise), 0))

    def of_floor(data: Data, variance: Any) -> Any:
        return variance - _squared(data.yshare) * data.y**2

    floor, share = common(of_floor), common(lambda data, _: _squared(data.yshare))
    if np.any(solved.ok & (np.isnan(floor + share) | (dataset.design_effect > 1))):
        raise InputError(
            "the rows' errors or weights differ, so the error of a new reading is not known; "
            "give it as yerr, or in the command as --invert Y,ERROR; 0 is an exact y"
        )
    return (_each(floor), _each(share)) if has_errors(solved) else None


def _squared(values: np.ndarray | None) -> Any:
    return 0.0 if values is None else values**2
