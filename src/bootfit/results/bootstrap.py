"""The replicates of a bootstrap, and what follows from them."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from bootfit.batch.designs import Scheme
from bootfit.batch.replicates import solve_replicates
from bootfit.batch.run import Run
from bootfit.core.status import Status
from bootfit.errors import FitWarning
from bootfit.inference import bands, bootstrap_intervals, fit_intervals, storage
from bootfit.inference.derived import OfParams, at_each, named, rough_gradient
from bootfit.inference.intervals import Interval
from bootfit.inference.predictions import read_points
from bootfit.results.derived import Derived
from bootfit.results.presentation import Presented, status_names
lazy from bootfit.results.fit import Fit

#: With a larger share of failures, the rest are no longer a fair sample.
TOLERABLE_FAILURES = 0.025
#: With fewer, each end of a 95% interval rests on under five replicates.
FEW_REPLICATES = 200


class Bootstrap(Presented):
    """Replicates keep their order on the last axis, with NaN samples where one failed.

    Attributes
    ----------
    fit, params
        The full-sample fit and its estimates, which remain the estimates.
    samples
        Each parameter's replicates, of shape (…, ``n``).
    ok
        Which replicates have an answer; ``stderr`` and ``cov`` use only these.
    block_length
        For ``method="block"``, the rows in a run.

    Examples
    --------
    >>> boot = fit.bootstrap(2000)
    >>> boot.stderr["slope"], boot.interval()["slope"], boot.samples["slope"]
    """

    def __init__(self, fit: Fit, scheme: Scheme, replicates: Mapping[str, np.ndarray]) -> None:
        self.fit, self._solved, self._scheme, self._replicates = (
            fit,
            fit._solved,
            scheme,
            replicates,
        )
        self.names, self.params, self.shape, self.groups = (
            fit.names,
            fit.params,
            fit.shape,
            fit.groups,
        )
        self.n, self.method = len(replicates["status"]), scheme.method
        self.seed: int | None = scheme.seed
        if scheme.indices is not None:
            self.method, self.seed = "given indices", None
        lengths = scheme.block_length
        self.block_length = None if lengths is None else self._solved.shaped(lengths.copy())
        #: Shape (members, parameters, replicates).
        self._samples = np.moveaxis(replicates["params"], 0, -1)
        self._ok = replicates["status"].T == Status.OK
        self.samples, self.ok = self._solved.named(self._samples), self._solved.shaped(self._ok)

    @classmethod
    def run(cls, fit: Fit, scheme: Scheme, n: int, run: Run, dtype: Any) -> Self:
        """Solve the replicates; ``Fit.bootstrap`` is the way to call this."""
        solved = fit._solved
        job = solved.job if dtype is None else solved.job.in_precision(dtype)
        plain = scheme.strata is None and scheme.clusters is None
        verdicts = (
            solved.remembered.setdefault(("multimodal", scheme.method, scheme.indices is None), {})
            if plain
            else {}
        )
        boot = cls(fit, scheme, solve_replicates(job, solved.fits, scheme, n, run, verdicts))
        if not boot.shape and boot.n_failed > TOLERABLE_FAILURES * n:
            warnings.warn(" ".join(boot._failure_notes()), FitWarning, stacklevel=3)
        return boot

    @property
    def status(self) -> np.ndarray:
        """``"ok"``, or why that replicate failed; shape (…, n)."""
        return self._solved.shaped(status_names(self._replicates["status"].T))

    @property
    def n_failed(self) -> Any:
        """How many replicates have no answer; shape (…)."""
        return self._solved.shaped(self.n - self._ok.sum(1))

    @property
    def failures(self) -> dict[str, int]:
        """How many replicates failed, by reason."""
        counts = np.bincount(self._replicates["status"][~self._ok.T])
        return {Status(code).name.lower(): int(n) for code, n in enumerate(counts) if n}

    @property
    def notes(self) -> list[str]:
        """The fit's notes, and any on the replicates."""
        few = [f"Errors and intervals from {self.n} replicates are rough; use 1,000 or more."]
        return self.fit.notes + few * (self.n < FEW_REPLICATES) + self._failure_notes()

    def _failure_notes(self) -> list[str]:
        return [
            f"{count:,} of {self._ok.size:,} replicates failed: "
            f"{Status[name.upper()].message.partition(';')[0]}."
            for name, count in self.failures.items()
        ]

    @cached_property
    def cov(self) -> np.ndarray:
        """The covariance of the replicates, of shape (…, P, P)."""
        return self._solved.shaped(_covariance(self._samples, self._ok))

    @property
    def stderr(self) -> dict[str, Any]:
        """The standard deviation of each parameter's replicates, of shape (…)."""
        variances = np.diagonal(self.cov, axis1=-2, axis2=-1).reshape(-1, len(self.names))
        return self._solved.named(np.sqrt(variances))

    def __getitem__(self, key: Any) -> Self:
        """The bootstrap of one fit of a batch."""
        return self._pick(self.fit._member(key))

    def _pick(self, member: int) -> Self:
        codes = self._solved.job.dataset.group_codes
        rows = slice(None) if codes is None else codes == member
        labels = {name: getattr(self._scheme, name) for name in ("strata", "clusters")}
        scheme = replace(self._scheme, **{k: v[rows] for k, v in labels.items() if v is not None})
        if scheme.block_length is not None and scheme.reach is not None:
            scheme = replace(
                scheme, block_length=scheme.block_length[[member]], reach=scheme.reach[[member]]
            )
        replicates = {name: a[:, member : member + 1] for name, a in self._replicates.items()}
        return type(self)(self.fit._pick(member), scheme, replicates)

    def _content(self) -> tuple[str, dict[str, Any]]:
        own = {"scheme": vars(self._scheme), "replicates": self._replicates}
        return storage.BOOTSTRAP, storage.content_of(self._solved) | own

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.fit, self._scheme, dict(self._replicates))

    def interval(self, level: float = 0.95, method: str | None = None) -> dict[str, Interval]:
        """A ``(low, high)`` pair for each parameter, with its ``.method``.

        The default is the ``"expanded"`` percentile interval and, for the scatter, the fit's
        restricted profile. The others are ``"percentile"``, ``"basic"`` and ``"bca"``.
        A replicate that failed may have lain beyond either end, and the ends allow for that.

        Returns
        -------
        dict of Interval
            ``(low, high)``, each of shape (…).

        Examples
        --------
        >>> low, high = boot.interval(0.68, "bca")["slope"]
        """
        solved = self._solved
        gradients = np.broadcast_to(np.eye(len(self.names)), solved.fits["cov"].shape)
        ends = self._ends(self._samples, solved.fits["params"], gradients, level, method)
        ends, failed = np.clip(ends, *solved.bounds), np.ravel(self.n_failed) * solved.ok
        found = {}
        for name, (low, high) in zip(self.names, np.moveaxis(ends, 2, 0), strict=True):
            note = bootstrap_intervals.failure_note(failed, self.n, low, high)
            about = ("fixed", "") if name in solved.fixed else (method or "expanded", note)
            found[name] = Interval(solved.shaped(low), solved.shaped(high), *about)
        if method is not None:
            return solved.gathered(found)
        # Replicates pile up on a bound, where they understate how far inside it the truth may be.
        on_bound = (solved.fits["params"] == np.array(solved.bounds)).any(0) & solved.job.has_code
        for name, at in zip(self.names, on_bound.T, strict=True):
            if name == "scatter" and solved.fits_scatter:
                profile = fit_intervals.profile_intervals(solved, level, [name])[name]
                # The profile takes the rows to be independent, so clusters can only widen it.
                independent = self._scheme.clusters is None and self.block_length is None
                found[name] = profile if independent else _wider(profile, found[name], True)
            elif at.any() and name not in solved.fixed and self._scheme.version > 1:
                profile = fit_intervals.profile_intervals(solved, level, [name])[name]
                found[name] = _wider(profile, found[name], solved.shaped(at))
        return solved.gathered(found)

    def derive(
        self, function: OfParams | str, level: float = 0.95, method: str | None = None
    ) -> Derived:
        """A function of the parameters in every replicate, with its error and interval.

        Parameters
        ----------
        function
            A formula, as for ``Fit.derive``, or a function that sees one replicate at a time;
            written with ``jax.numpy`` it is far quicker. A replicate in which it is NaN has failed.
        level, method
            As for ``interval``.

        Returns
        -------
        Derived
            ``value``, ``stderr`` and ``interval``, of shape (…) followed by the function's, and
            ``samples``, with a last axis of n.

        Examples
        --------
        >>> boot.derive("crossing = -intercept/slope").interval
        """
        solved = self._solved
        function, name = named(solved, function)
        value = at_each(solved, function, solved.fits["params"])
        samples = np.moveaxis(at_each(solved, function, self._replicates["params"]), 0, -1)
        flat, gradient = samples.reshape(len(value), -1, self.n), rough_gradient(solved, function)
        ends = self._ends(flat, value.reshape(len(value), -1), gradient, level, method)
        low, high = ends.reshape(2, *value.shape)
        failed = np.isnan(flat).sum(2).max(1) * solved.ok
        note = bootstrap_intervals.failure_note(failed, self.n, low, high)
        if not self.shape and failed[0] - self.n_failed > TOLERABLE_FAILURES * self.n:
            warnings.warn(
                f"the function is NaN in some replicates: {note}", FitWarning, stacklevel=2
            )
        each = samples.reshape(-1, 1, self.n)
        error = np.sqrt(_covariance(each, np.isfinite(each[:, 0]))).reshape(value.shape)
        interval = Interval(solved.shaped(low), solved.shaped(high), method or "expanded", note)
        numbers = solved.shaped(value), solved.shaped(error), interval, solved.shaped(samples)
        return Derived.of(numbers, name, level)

    def band(self, *x: Any, level: float = 0.95, method: str | None = None) -> Interval:
        """``(low, high)`` around the fitted mean, point by point, from the replicates' curves.

        ``x`` is as for ``fit.predict``, and ``method`` as for ``interval``.

        Returns
        -------
        Interval
            ``(low, high)``, each of shape (…) followed by that of the points.

        Examples
        --------
        >>> low, high = boot.band(np.linspace(0, 10, 50))
        """
        points, level = self.fit._points_and_level(x, level)
        if method in fit_intervals.METHODS:
            return bands.from_fit(self._solved, points, level, "confidence", 0, method, None)
        thetas = self._replicates["theta"]
        return bands.from_replicates(self._solved, self._scheme, thetas, points, level, method)

    def predict_stderr(self, *x: Any) -> np.ndarray:
        """The standard deviation of the replicates' means at ``x``, which is as for ``band``.

        Examples
        --------
        >>> boot.fit.predict(5.0), boot.predict_stderr(5.0)
        """
        solved, thetas = self._solved, self._replicates["theta"]
        return solved.shaped(bands.spread_of_replicates(solved, thetas, read_points(solved, x)))

    def _ends(self, samples: np.ndarray, *others: Any) -> np.ndarray:
        return bootstrap_intervals.ends(self._solved, self._scheme, samples, *others)


def _wider(profile: Interval, resampled: Interval, where: Any) -> Interval:
    low = np.where(where, np.fmin(profile.low, resampled.low), resampled.low)[()]
    high = np.where(where, np.fmax(profile.high, resampled.high), resampled.high)[()]
    method = f"{profile.method} or expanded, the wider"
    return Interval(low, high, method, profile.note or resampled.note)


def _covariance(samples: np.ndarray, ok: np.ndarray) -> np.ndarray:
    count = ok.sum(1)[:, None, None].astype(float)
    count[count < 2] = np.nan
    # Measuring from one replicate leaves a fixed parameter with a variance of exactly 0.
    offsets = samples - np.take_along_axis(samples, ok.argmax(1)[:, None, None], 2)
    np.copyto(offsets, 0, where=~ok[:, None])
    offsets -= offsets.sum(2, keepdims=True) / count
    offsets *= ok[:, None]
    return offsets @ np.swapaxes(offsets, 1, 2) / (count - 1)
