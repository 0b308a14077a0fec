"""What a report says about a result, before any choice of format."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from bootfit.errors import InputError
from bootfit.inference import fit_intervals
from bootfit.inference.intervals import Interval
from bootfit.inference.peaks import Peak
from bootfit.models.formula import Formula
from bootfit.models.noise import Gaussian, StudentT
from bootfit.reports.rounding import Precision, beside


class Estimate(NamedTuple):
    """One quantity of one fit. Without an interval, its ends are NaN and its method is empty."""

    name: str
    value: float
    stderr: float
    low: float = np.nan
    high: float = np.nan
    method: str = ""
    fixed: bool = False

    @classmethod
    def of(cls, name: str, derived: Any, index: tuple[int, ...]) -> Estimate:
        """One entry of a derived value."""
        parts = (derived.value, derived.stderr, *derived.interval)
        value, stderr, low, high = (float(np.asarray(part)[index]) for part in parts)
        return cls(name, value, stderr, low, high, derived.interval.method)

    @property
    def precision(self) -> Precision:
        if np.isnan(self.value):  # a reading past a plateau has one end, and nothing else
            end = self.low if np.isfinite(self.low) and self.low else self.high
            return Precision.of(end, [abs(end) / 10])
        # Where the interval is far narrower than the error, its ends must still differ.
        return Precision.of(self.value, (self.stderr, self.high - self.low))

    @property
    def at_zero(self) -> bool:
        """Whether this is a scatter on its bound, of which only an upper limit is known."""
        return self.name == "scatter" and self.value == 0 and self.stderr != 0 and not self.fixed


class LocalEquation(NamedTuple):
    """A polynomial in u = (x − centre) / scale and v, with enough digits to reproduce it."""

    #: Each coefficient, with its powers of u and v.
    terms: list[tuple[str, tuple[int, ...]]]
    #: For each axis: its letter, its label, minus its centre, and its scale.
    axes: list[tuple[str, str, str, str]]


@dataclass(frozen=True)
class Summary:
    """Each part is computed when a format first asks for it."""

    result: Any
    #: None leaves out the intervals, and whatever else needs a profile.
    level: float | None
    method: str | None = None
    peak: Peak | None = None
    #: Results of ``derive`` or ``invert``, each with one number for each fit.
    derived: Sequence[Any] = ()

    def __post_init__(self) -> None:
        check_derived(self.fit, self.derived)

    @property
    def boot(self) -> Any:
        return self.result if hasattr(self.result, "samples") else None

    @property
    def fit(self) -> Any:
        return self.result.fit if self.boot else self.result

    @cached_property
    def model(self) -> Any:
        return self.fit.model

    @property
    def kind(self) -> str:
        """``line``, ``plane``, ``polynomial``, ``surface``, ``curve`` or ``likelihood``."""
        return self.model.kind

    @property
    def is_straight(self) -> bool:
        return self.model.mean is not None and self.model.mean.straight

    @property
    def is_polynomial(self) -> bool:
        return self.model.mean is not None and self.model.mean.in_powers

    @cached_property
    def stderr(self) -> dict[str, Any]:
        return self.result.stderr

    @cached_property
    def intervals(self) -> dict[str, Interval]:
        if self.level is None:
            return {}
        source = self.fit if self.method in fit_intervals.METHODS else self.result
        try:
            return source.interval(self.level, self.method)
        except InputError:
            if self.method is not None:
                raise
            # A user's model that was loaded without its function cannot be profiled.
            return source.interval(self.level, "expanded" if self.boot else "hessian")

    @property
    def formula(self) -> str:
        function = self.fit._solved.job.function
        return function.text if isinstance(function, Formula) else ""

    @property
    def response(self) -> str:
        return [*self.fit.labels.values()][-1]

    @property
    def predictors(self) -> list[tuple[str, str, Any]]:
        """For a line or plane: each slope's name, its variable's label, and its pivot."""
        pivots, labels = self.model.mean.pivots, self.fit.labels.values()
        return [(name, label, pivots[name]) for name, label in zip(pivots, labels, strict=False)]

    @property
    def settings(self) -> dict[str, Any]:
        """The choices that give the parameters their meaning."""
        model, options = self.model, self.model.options()
        if "likelihood" in options:
            options["likelihood"] = model.likelihood
        options |= {"formula": self.formula} if self.formula else {}
        shown = ("formula", "likelihood", "robust", "noise", "pivot", "degree", "origin", "priors")
        direction = {"scatter_direction": "y"} if model.form.has_scatter else {}
        keys = {"noise": "distribution"}  # "noise" is a polynomial's residual spread
        return {
            keys.get(name, name): options[name] for name in shown if name in options
        } | direction

    @cached_property
    def statistics(self) -> dict[str, Any]:
        """Numbers beyond the parameters, each with the batch's shape."""
        fit = self.fit
        found = {"chi2": fit.chi2, "p_value": fit.p_value} if fit._solved.knows_noise else {}
        if self.is_polynomial and self.model.form.least_squares:
            return found | {"noise": fit.noise}
        if not (self.is_straight and self.model.form.has_scatter):
            return found
        if fit.likelihood == "york":
            return found if self.model.noise.robust else found | {"mswd": fit.mswd}
        found["scatter_perpendicular"] = fit.scatter_perpendicular
        if "scatter" not in fit.fixed and self.level is not None:
            found["scatter_corrected"] = fit.scatter_corrected
        return found

    def estimates(self, index: tuple[int, ...] = ()) -> list[Estimate]:
        """The parameters of one fit, then the coordinates of its peak."""
        found = []
        for name in self.fit.names:
            value, error = float(self.fit.params[name][index]), float(self.stderr[name][index])
            estimate = Estimate(name, value, error, fixed=name in self.fit.fixed)
            if self.intervals:
                ends = self.intervals[name]
                low, high = (float(np.asarray(end)[index]) for end in ends)
                estimate = estimate._replace(low=low, high=high, method=ends.method)
            found.append(estimate)
        if self.peak:
            found += [
                Estimate(f"peak {axis}", float(at[index]), float(self.peak.stderr[axis][index]))
                for axis, at in self.peak.position.items()
            ]
        return found

    def derived_estimates(self, index: tuple[int, ...] = ()) -> list[Estimate]:
        return [Estimate.of(quantity.name, quantity, index) for quantity in self.derived]

    def listed(self, index: tuple[int, ...] = ()) -> list[Estimate]:
        """All that a table lists for one fit."""
        return self.estimates(index) + self.derived_estimates(index)

    @property
    def identities(self) -> Mapping[str, np.ndarray]:
        """Flat columns that tell the fits of a batch apart."""
        shape = self.fit.shape
        if self.fit.groups is not None:
            columns = self.fit._solved.job.dataset.group_columns
            return {name + "_" * (name in ("n", "status")): at for name, at in columns.items()}
        names = ["index"] if len(shape) == 1 else [f"index_{k}" for k in range(len(shape))]
        return {name: at.ravel() for name, at in zip(names, np.indices(shape), strict=True)}

    @property
    def local_equation(self) -> LocalEquation | None:
        if self.fit.shape or not self.is_polynomial or not self.fit.ok:
            return None
        centre, scale, coefficients = self.fit.local
        values = list(coefficients.values())
        relief = max(map(abs, values[1:]), default=0.0)
        axes = zip("uv", self.model.mean.axes, centre, scale, strict=False)
        return LocalEquation(
            [(beside(c, relief), p) for c, p in zip(values, self.model.mean.powers, strict=True)],
            [(u, self.fit.labels[x], beside(-c, s), beside(s, s)) for u, x, c, s in axes],
        )

    @property
    def title(self) -> str:
        fit, parts = self.fit, [f"{self.kind.capitalize()} fit"]
        model = self.model
        if self.is_straight and model.noise.additive:
            parts.append(
                model.likelihood
                + (" score" if model.likelihood == "conditional" else " likelihood")
            )
        if self.is_polynomial:
            parts += [f"degree {model.mean.degree}", *["least squares"] * model.form.least_squares]
        if model.noise not in (None, Gaussian()):
            parts.append("robust" if model.noise == StudentT() else f"{model.noise.name} noise")
        parts.append(f"{np.size(fit.n):,} data sets" if fit.shape else f"{fit.n:,} points")
        if shared := fit._solved.job.shared:
            parts.append(f"sharing {' and '.join(shared)}")
        elif fit._solved.job.others is not None:
            parts.append("one group of a joint fit")
        return ", ".join(parts)

    @property
    def error_source(self) -> str:
        if boot := self.boot:
            single = boot.block_length is not None and not boot.shape
            length = f"s of {boot.block_length}" if single else ""
            seed = "" if boot.seed is None else f", seed {boot.seed}"
            return f"{boot.n:,} bootstrap replicates ({boot.method}{length}{seed})"
        fits = self.fit._solved.fits
        source = "York's covariance" if "mswd" in self.statistics else "the Hessian"
        if self.stderr_method == "sandwich":
            return "the HC3 sandwich"
        if fits["by_sandwich"].any():
            source += " or, where the weights differ, the HC3 sandwich"
        if "error_scale" in fits and self.fit._solved.robust:
            factor = "" if self.fit.shape else f" by {fits['error_scale'][0]:.3g}"
            source += f", after scaling the errors{factor}"
        elif fits["scaled"].any():
            which = f" in {fits['scaled'].sum():,} fits" if self.fit.shape else ""
            factor = "" if which else f" = {np.sqrt(self.fit.chi2 / self.fit.dof):.3g}"
            source += f", scaled by √(χ²/dof){factor}{which}"
        return source

    @property
    def methods(self) -> str:
        """The result's own account, unless the title says it all."""
        solved = self.fit._solved
        given = solved.job.dataset.layout
        unusual = (given.xerr, given.cov, given.ycov, given.truncated, given.yshare)
        plain = all(entry is None for entry in unusual) and "moved_by" not in solved.fits
        return "" if plain else self.fit.methods

    @property
    def stderr_method(self) -> str:
        return "bootstrap" if self.boot else fit_intervals.symmetric_method(self.fit._solved)

    @property
    def goodness(self) -> str:
        """The test of a single fit's errors, or nothing if there is none."""
        fit = self.fit
        if "chi2" not in self.statistics or fit.shape or np.isnan(fit.chi2):
            return ""
        scores = " of the residuals' normal scores" * fit._solved.robust
        p = probability(fit.p_value)
        return f"Chi-square{scores}: {fit.chi2:.6g} on {fit.dof:.10g} degrees of freedom, p {p}."

    @property
    def notes(self) -> list[str]:
        """The result's own, and what any interval has to add."""
        # Failed replicates have a note already, unless they leave an end open.
        failures = [
            i.note
            for i in self.intervals.values()
            if i.note and ("profile" in i.method or np.isinf(i).any())
        ]
        failures += [f"{d.name}: {note}" for d in self.derived for note in remarks_on(d)]
        return [*self.result.notes, *dict.fromkeys(failures)]

    @property
    def interval_methods(self) -> str:
        """Such as ``profile; scatter: restricted profile``."""
        methods = {n: i.method for n, i in self.intervals.items() if i.method != "fixed"}
        usual = next(iter(methods.values()), "fixed")
        methods |= {quantity.name: quantity.interval.method for quantity in self.derived}
        return "; ".join([usual, *(f"{n}: {m}" for n, m in methods.items() if m != usual)])

    @property
    def percent(self) -> str:
        return percent(self.level or 0)


def check_derived(fit: Any, derived: Sequence[Any]) -> None:
    names = [*fit.names, *(quantity.name for quantity in derived)]
    for quantity in derived:
        if np.shape(quantity.value) != fit.shape:
            raise InputError(f"{quantity.name} must be one number for each fit, to be listed")
        if not quantity.name or names.count(quantity.name) > 1:
            raise InputError(
                f"{quantity.name!r} is empty or already names a value; give the derived one "
                'a name of its own, as in "ratio = a/b"'
            )


def remarks_on(derived: Any) -> list[str]:
    """Its interval's note and, for one number of days, the dates that they stand for."""
    remarks = [derived.interval.note] * bool(derived.interval.note)
    if derived.epoch and np.ndim(derived.value) == 0 and np.isfinite(derived.value):
        step: Any = "D" if derived.stderr > 2 else "m" if derived.stderr > 2 / 1440 else "ms"
        value, low, high = (
            "any date" if np.isnat(at) else str(np.datetime_as_string(at, step)).replace("T", " ")
            for at in derived.dates
        )
        remarks.append(f"That is {value} {derived.epoch.clock}".rstrip() + f" ({low} to {high}).")
    return remarks


def percent(level: float) -> str:
    return f"{100 * level:.6g}%"


def probability(p_value: float) -> str:
    """What follows "p" in a sentence."""
    return "< 1e-99" if p_value <= 1e-99 else f"= {p_value:.2g}"


def signed(number: str) -> str:
    """A number as a further term of a sum."""
    return f" - {number[1:]}" if number.startswith("-") else f" + {number}"


def shifted(label: str, offset: str) -> str:
    return label if offset == "0" else f"({label}{signed(offset)})"


def negated(pivot: Any) -> str:
    return f"{-float(pivot):z}".removesuffix(".0")
