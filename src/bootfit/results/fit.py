"""The result of a fit, or of a batch of fits."""

import copy
from functools import cached_property
from os import PathLike
from typing import Any, Self

import jax
import numpy as np
from numpy.typing import ArrayLike

from bootfit.batch.chunks import select
from bootfit.batch.designs import Scheme
from bootfit.batch.devices import Devices, Placement
from bootfit.batch.run import Run
from bootfit.core import blocks
from bootfit.core.data import Data
from bootfit.core.resample import default_method
from bootfit.core.status import Flag, Status
from bootfit.errors import FitError, InputError
from bootfit.inference import (
    derived,
    fit_intervals,
    goodness,
    storage,
)
from bootfit.inference.corrections import in_parameters
from bootfit.inference.derived import OfParams
from bootfit.inference.diagnosis import cause
from bootfit.inference.intervals import Interval
from bootfit.inference.methods import methods_of
from bootfit.inference.notes import notes_on
from bootfit.inference.solved import Solved
from bootfit.models.base import Model
from bootfit.results.bootstrap import Bootstrap
from bootfit.results.derived import Derived
from bootfit.results.mean import FittedMean
from bootfit.results.presentation import Presented, status_names

_INPUT_STATUSES = (
    Status.BAD_INPUT,
    Status.TOO_FEW_POINTS,
    Status.X_CONSTANT,
    Status.RANK_DEFICIENT,
    Status.MEAN_CROSSES_ZERO,
)


class Fit(FittedMean, Presented):
    """The result of a fit, or of a batch of fits. It prints as a table.

    Shapes are written with … for the batch's ``shape``; a single fit has scalars. ``fit[key]`` is
    one fit of a batch, by its label or index.

    Attributes
    ----------
    names, fixed
        The P parameters, in the order of ``cov``, and those that were held. An array has a name
        for each entry, as in ``c[2]``.
    params, stderr
        Estimates and standard errors by name, each of shape (…): from the Hessian, scaled if the
        data reject the given errors, or from the sandwich with unequal ``weights``.
    cov
        Their covariance, of shape (…, P, P).
    deviance
        −2 log L less constants; for least squares, χ² or the sum of squared residuals.
    ok
        Whether there is an answer. Where there is none, the numbers are NaN.
    n, dof
        The rows used, and their total count less the mean's free parameters.
    left_out
        How many points were not used, by reason.
    groups
        The labels of the fits, with ``by=``.

    Examples
    --------
    >>> fit = bootfit.fit_line(x, y, dx, dy)
    >>> fit.params["slope"], fit.stderr["slope"], fit.interval()["slope"]
    """

    def __init__(self, solved: Solved) -> None:
        self._solved = solved
        job, fits = solved.job, solved.fits
        self.names, self.fixed, self.shape = job.names, solved.fixed, job.dataset.shape
        self.params, self.stderr = solved.named(fits["params"].copy()), solved.named(solved.stderr)
        self.cov, self.deviance, self.dof = (
            solved.shaped(_read_only(fits[name])) for name in ("cov", "deviance", "dof")
        )
        self.ok = solved.shaped(solved.ok) if self.shape else bool(solved.ok[0])
        counts = job.dataset.census.counts
        self.n = solved.shaped(_read_only(counts)) if self.shape else int(counts[0])
        self.left_out, self.groups = dict(job.dataset.census.left_out), job.dataset.groups

    def raise_for_status(self) -> Self:
        """Return the fit or, if it is a single one with no answer, raise an error that says why."""
        if self.shape or self.ok:
            return self
        status = Status(int(self._solved.fits["status"][0]))
        message = f"{status.name.lower()}: {cause(self._solved, status)}"
        if status in _INPUT_STATUSES:
            raise InputError(f"{message} ({self.n} rows in use)")
        raise FitError(message, status.name.lower())

    @cached_property
    def status(self) -> Any:
        """``"ok"``, the chief flag of a sound fit, or the reason why it failed; shape (…)."""
        fits = self._solved.fits
        names = status_names(fits["status"], fits["flags"])
        return self._solved.shaped(names) if self.shape else str(names[0])

    @property
    def flags(self) -> dict[str, Any]:
        """For each remark that applies to any fit here, a mask of shape (…) of those fits."""
        raised = {str(flag.name).lower(): self._solved.flagged(flag) for flag in Flag}
        return {name: self._solved.shaped(where) for name, where in raised.items() if where.any()}

    @property
    def notes(self) -> list[str]:
        """In plain words, anything that a reader of these numbers should know."""
        return notes_on(self._solved)

    @property
    def methods(self) -> str:
        """What was done, in words for a paper's methods."""
        return methods_of(self._solved)

    @property
    def model(self) -> Model:
        """The model, whose pivot, origin, start and fixed values have the batch's shape."""
        job = self._solved.job
        return jax.tree.map(self._solved.shaped, job.model).with_function(job.function)

    @property
    def data(self) -> Data:
        """The rows that a single fit used, as arrays."""
        self._require_single("data")
        return select(self._solved.job.dataset.take(np.zeros(1, int)), np.s_[0, : self.n])

    def __getitem__(self, key: Any) -> Self:
        """One fit of a batch: by its label with ``by=``, otherwise by its index."""
        return self._pick(self._member(key))

    def _pick(self, member: int) -> Self:
        job, fits = self._solved.job, dict(self._solved.fits)
        if job.shared and job.has_code:  # a total, which one group could not work out by itself
            fits["log_likelihood"] = goodness.log_likelihood(self._solved)
        return type(self)(Solved(job.member(member), select(fits, np.s_[member : member + 1])))

    def _content(self) -> tuple[str, dict[str, Any]]:
        return storage.FIT, storage.content_of(self._solved)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (type(self), *storage.pickled(self._solved))

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """The data and model never change, so they are shared."""
        return type(self)(Solved(self._solved.job, copy.deepcopy(self._solved.fits)))

    def _member(self, key: Any) -> int:
        members = np.arange(len(self._solved.ok)).reshape(self.shape)
        dataset = self._solved.job.dataset
        found = members[key] if self.groups is None else members[dataset.find_group(key)].squeeze()
        if not self.shape or found.ndim:
            raise IndexError(f"{key!r} does not name one fit of a batch")
        return int(found)

    # Uncertainty

    def interval(
        self, level: float = 0.95, method: str | None = None, *, clusters: Any = None
    ) -> dict[str, Interval]:
        """An interval for each parameter.

        Parameters
        ----------
        level
            The chance that it holds the truth.
        method
            The default is the ``"profile"`` likelihood, corrected for small samples. ``"hessian"``
            and ``"sandwich"`` give symmetric intervals at almost no cost.
        clusters
            For the sandwich: a label for each point, or a column name.

        Returns
        -------
        dict of Interval
            ``(low, high)``, each of shape (…), with its ``method``. An end that the data do not
            bound, or that could not be found, is infinite.

        Examples
        --------
        >>> low, high = fit.interval(0.68)["slope"]
        """
        return self._solved.gathered(fit_intervals.intervals(self._solved, level, method, clusters))

    def profile(
        self, name: str, values: ArrayLike | None = None, level: float = 0.95
    ) -> fit_intervals.Profile:
        """The profile likelihood of one parameter.

        Parameters
        ----------
        name
            The parameter.
        values
            Of shape (K,) or (…, K); by default 61 around the interval.
        level
            Of that interval.

        Returns
        -------
        Profile
            ``values`` and the deviance's ``rise`` at each, of shape (…, K), with the ``threshold``
            at the interval's ends.

        Examples
        --------
        >>> fit.profile("slope", [0.9, 1.0, 1.1]).rise
        """
        return fit_intervals.profile(self._solved, name, values, level)

    def sandwich(self, clusters: Any = None) -> np.ndarray:
        """The covariance from the rows' own gradients, which does not trust the model's errors.

        It is HC3, or CR2 with ``clusters``. Where few rows or clusters carry a parameter, its
        interval needs more than 1.96 of these errors: ``interval(method="sandwich")`` has that.

        Returns
        -------
        ndarray
            Of shape (…, P, P), in the order of ``names``.

        Examples
        --------
        >>> np.sqrt(np.diag(fit.sandwich(clusters=night)))
        """
        solved = self._solved
        scheme = fit_intervals.sandwich_scheme(solved, "sandwich", clusters)
        return solved.shaped(in_parameters(solved, fit_intervals.sandwich(solved, scheme)))

    def derive(self, function: OfParams | str, level: float = 0.95) -> Derived:
        """A function of the parameters, with its error to first order.

        Parameters
        ----------
        function
            A formula in the parameters' names, which may begin with ``name =``; or a function of
            the dict of parameters, written with ``jax.numpy``, which may return an array.
        level
            Of the interval.

        Returns
        -------
        Derived
            ``value``, ``stderr`` and ``interval``, of shape (…) followed by the function's.

        Examples
        --------
        >>> fit.derive("age = log(1 + slope)/1.42e-11")
        >>> fit.derive(lambda p: jnp.cumsum(p["c"])).stderr
        """
        function, name = derived.named(self._solved, function)
        return Derived.of(derived.first_order(self._solved, function, level), name, level)

    def bootstrap(
        self,
        n: int | None = None,
        seed: int = 0,
        *,
        method: str | None = None,
        block_length: int | None = None,
        strata: Any = None,
        clusters: Any = None,
        indices: ArrayLike | None = None,
        checkpoint: str | PathLike[str] | None = None,
        devices: Devices = None,
        dtype: Any = None,
        progress: bool | None = None,
    ) -> Bootstrap:
        """Refit ``n`` resamples (1,000 by default). Replicate i depends only on ``seed`` and i.

        Parameters
        ----------
        method
            ``"pairs"``, the default, resamples rows, and ``"block"`` runs of rows. ``"residual"``
            (the default with ``ycov``), ``"wild"`` and ``"parametric"`` keep each point's place
            along the fit and redraw its residual.
        block_length
            The rows in a run; by default chosen from the residuals' correlation.
        strata, clusters
            A label for each point, or a column name: resample within strata, or whole clusters.
        indices
            Your own resamples, of shape (n, ``fit.n``).
        checkpoint, devices, dtype, progress
            As for the fit functions; ``devices`` and ``dtype`` default to the fit's.

        Returns
        -------
        Bootstrap
            Whose ``samples`` have the shape (…, n).

        Examples
        --------
        >>> fit.bootstrap(10_000, seed=1).interval()["slope"]
        """
        job = self._solved.job
        method = method or default_method(job.dataset.layout)
        scheme = Scheme.checked(job, method, seed, strata, clusters, indices)
        if method == "block" or block_length is not None:
            scheme = scheme.with_blocks(block_length, self._solved.at_optima(blocks.memory), self.n)
        if scheme.indices is not None and n not in (None, len(scheme.indices)):
            raise InputError(f"n is {n}, but indices holds {len(scheme.indices)} resamples")
        noise = job.model.noise
        if method == "parametric" and noise and noise.counts and self._solved.fits["scaled"].any():
            raise InputError('these counts vary more than Poisson draws would; use method="pairs"')
        n = len(scheme.indices) if scheme.indices is not None else 1000 if n is None else n
        placement = job.placement if devices is None else Placement.choose(devices)
        return Bootstrap.run(self, scheme, n, Run(placement, checkpoint, progress), dtype)

    @property
    def scatter_corrected(self) -> Any:
        """The restricted likelihood's scatter, of shape (…), which has less small-sample bias."""
        solved = self._solved
        if not solved.fits_scatter:
            return self.params["scatter"] if solved.form.has_scatter else 0 * self.deviance
        return solved.shaped(fit_intervals.restricted_minimum(solved)[0].copy())

    # Goodness of fit

    @property
    def chi2(self) -> Any:
        """Σ r²/V, of shape (…), where the given errors are all the noise; otherwise NaN."""
        return self._solved.shaped(_read_only(goodness.chi2(self._solved)))

    @property
    def p_value(self) -> Any:
        """The chance of a ``chi2`` this large if the model and errors are right; shape (…)."""
        return self._solved.shaped(goodness.p_value(self._solved))

    @property
    def aic(self) -> Any:
        """Akaike's criterion, of shape (…), for any models of the same y: lower is better."""
        return self._solved.shaped(goodness.criterion(self._solved, 2.0))

    @property
    def bic(self) -> Any:
        """The Bayesian criterion, of shape (…), which favours fewer parameters than ``aic``."""
        solved = self._solved
        return solved.shaped(goodness.criterion(solved, np.log(solved.n)))

    def _require_single(self, what: str) -> None:
        if self.shape:
            raise InputError(f"{what} needs a single fit; pick one of the batch, as in fit[key]")


def _unpickled(kind: type[Fit], *stored: Any) -> Fit:
    return kind(storage.unpickled(*stored))


def _read_only(array: np.ndarray) -> np.ndarray:
    view = array.view()
    view.flags.writeable = False
    return view
