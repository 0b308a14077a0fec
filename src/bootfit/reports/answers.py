"""Derived values and comparisons, as a few rounded lines."""

from itertools import islice
from typing import Any

import numpy as np

from bootfit.reports.display import PREVIEW_ROWS, interval_text, wrapped
from bootfit.reports.summary import Estimate, Summary, percent, probability, remarks_on


def quantity(derived: Any) -> str:
    """A result of ``derive`` or ``invert``, with a line for each of its first few entries."""
    shape, lines = np.shape(derived.value), []
    level = f"{percent(derived.level)} " if derived.level else ""
    for index in islice(np.ndindex(shape), 2 * PREVIEW_ROWS):
        estimate = Estimate.of(derived.name + (f"{list(index)}" if shape else ""), derived, index)
        show, name = estimate.precision, f"{estimate.name} = " * bool(estimate.name)
        numbers = f"{show(estimate.value)} ± {show(estimate.stderr)}"
        lines.append(f"{name}{numbers}, {level}interval {interval_text(estimate)}")
    if hidden := np.size(derived.value) - len(lines):
        lines.append(f"... and {hidden:,} more")
    notes = [f"Note: {remark}" for remark in remarks_on(derived)]
    return "\n".join(map(wrapped, lines + notes))


def comparison(found: Any) -> str:
    """A result of ``compare``."""
    simple, full = found.fits
    lines = [f"Simple: {_described(simple)}", f"Full:   {_described(full)}"]
    method = found.method[:1].upper() + found.method[1:]
    if shape := np.shape(found.p_value):
        lines += [f"{method}, on {_freedom(found.dof)}."] * bool(method)
        for index in islice(np.ndindex(shape), PREVIEW_ROWS):
            label = list(index) if full.groups is None else full.groups[index]
            test = f"p {probability(found.p_value[index])}, " * bool(method)
            lines.append(f"{label}: {test}AIC difference {found.delta_aic[index]:z.1f}")
        if (hidden := np.size(found.p_value) - PREVIEW_ROWS) > 0:
            lines.append(f"... and {hidden:,} more")
    else:
        if np.isfinite(found.p_value):
            test = f"chi-square = {found.statistic:.3g} on {_freedom(found.dof)}"
            if np.isfinite(found.noise_dof):
                test = f"F = {found.statistic:.3g} on {found.dof} and {_freedom(found.noise_dof)}"
            lines.append(f"{method}: {test}, p {probability(found.p_value)}.")
        if not np.isnan(found.delta_aic):
            better = "full" if found.delta_aic > 0 else "simple"
            lines.append(f"AIC: lower by {abs(found.delta_aic):.1f} for the {better} fit.")
    return "\n".join(map(wrapped, lines + [found.note] * bool(found.note)))


def _described(fit: Any) -> str:
    summary = Summary(fit, None)
    fixed = [f"fixing {' and '.join(fit.fixed)}"] * bool(fit.fixed)
    return ", ".join(filter(None, [summary.title, summary.formula, *fixed]))


def _freedom(dof: float) -> str:
    return f"{round(float(dof), 1):.10g} degree{'s' * int(dof != 1)} of freedom"
