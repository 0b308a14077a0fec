"""``compare``: whether the data need the fuller of two fits."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bootfit import reports
from bootfit.errors import InputError
from bootfit.inference import goodness, nesting, significance
from bootfit.inference.nesting import NotNested, Pair
from bootfit.results.fit import Fit


@dataclass(frozen=True, repr=False)
class Comparison:
    """The result of ``bootfit.compare``, which prints as a few lines.

    The numbers have the batch's shape if its members were compared one by one, and are
    otherwise scalars.

    Attributes
    ----------
    p_value
        The chance of so large an improvement if the simple model is true. It is NaN where the
        fits are not nested, or one failed.
    delta_aic
        The simple fit's AIC less the full one's, so a positive value favours the full fit. It
        is NaN for ``likelihood="orthogonal"``.
    statistic, dof, noise_dof
        F on ``dof`` and ``noise_dof`` degrees of freedom, or χ² where ``noise_dof`` is infinite.
        ``dof`` counts the full fit's extra parameters, and is 0 if there is no test.
    method
        The name of the test, or "" if there is none.
    note
        Why a p-value is missing, or "".

    Examples
    --------
    >>> found = bootfit.compare(bootfit.fit_polynomial(x, y, 1), bootfit.fit_polynomial(x, y, 2))
    >>> found.p_value, found.delta_aic
    """

    p_value: Any
    delta_aic: Any
    statistic: Any
    dof: int
    noise_dof: Any
    method: str
    note: str
    #: The simple fit and the full one.
    fits: tuple[Fit, Fit] = field(compare=False)

    def __repr__(self) -> str:
        return reports.comparison(self)


def compare(simple: Fit, full: Fit) -> Comparison:
    """Test a fit against a special case of it, and give the difference in AIC.

    The test is of the likelihood ratio, corrected for small samples and for a parameter on its
    bound. A fit that maximises no likelihood, as with errors in x, is tested by its profile or
    its covariance. Fits that are not nested get only the difference in AIC.

    Parameters
    ----------
    simple, full
        Fits of the same rows; ``simple`` has fewer free parameters. Two batches are compared
        member by member. If either has ``shared`` parameters, or ``simple`` is one fit of all
        the groups of ``full``, there is one test of the whole.

    Returns
    -------
    Comparison
        With ``p_value`` and ``delta_aic``.

    Raises
    ------
    InputError
        If the fits are of different data, or are nested the other way round.

    Examples
    --------
    >>> apart = bootfit.fit_line(x, y, dx, dy, by=kind)
    >>> together = bootfit.fit_line(x, y, dx, dy, by=kind, shared="slope")
    >>> bootfit.compare(together, apart).p_value  # do the kinds have the same slope?
    """
    for fit in (simple, full):
        if not isinstance(fit, Fit):
            remedy = "; a bootstrap's is boot.fit" * hasattr(fit, "samples")
            raise InputError(f"compare takes two fits, not a {type(fit).__name__}{remedy}")
        if fit._solved.job.others is not None and not fit.shape:
            raise InputError("one group of a joint fit rests on the others; compare the whole")
    pair, swapped = Pair(simple._solved, full._solved), Pair(full._solved, simple._solved)
    nesting.require_same_data(swapped if swapped.pooled else pair)
    if swapped.pooled:
        raise InputError("give the fit of all the rows first, and that of the groups second")
    try:
        test, note = significance.nested_test(pair), ""
        if lost := np.sum(np.isnan(test.p_value) & (pair.joint or pair.ok)):
            where = f" in {lost:,} of the fits" * (test.p_value.size > 1)
            note = f"No p-value{where}: the full fit is exact, or missed its best minimum."
    except NotNested as reason:
        if not pair.pooled:
            _refuse_if_nested(swapped)
        nothing = np.full(1 if pair.joint else len(pair.ok), np.nan)
        test, note = significance.Test(nothing, nothing, 0, nothing, ""), f"No p-value: {reason}."

    def shaped(values: np.ndarray) -> Any:
        return values[0] if pair.joint else full._solved.shaped(values)

    p_value, delta_aic, statistic = map(shaped, (test.p_value, _delta_aic(pair), test.statistic))
    about = test.dof, shaped(test.noise_dof), test.method, note
    return Comparison(p_value, delta_aic, statistic, *about, (simple, full))


def _refuse_if_nested(swapped: Pair) -> None:
    try:
        significance.require_nested(swapped)
    except NotNested:
        return
    raise InputError(
        "the second fit is a special case of the first; give the simple one first"
    ) from None


def _delta_aic(pair: Pair) -> np.ndarray:
    if any(solved.job.model.likelihood == "orthogonal" for solved in pair):
        return pair.total(np.nan)
    simple, full = (significance.of_whole(pair, s, goodness.criterion(s, 2.0)) for s in pair)
    return simple - full
