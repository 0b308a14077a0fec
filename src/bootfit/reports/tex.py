"""Results as LaTeX that needs no package."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from bootfit.inference.peaks import Peak
from bootfit.reports.escapes import printable, tex_text
from bootfit.reports.summary import Estimate, LocalEquation, Summary, negated, shifted, signed


def latex(
    result: Any,
    level: float = 0.95,
    method: str | None = None,
    *,
    peak: Peak | None = None,
    derived: Sequence[Any] = (),
) -> str:
    """An equation for a line or plane, and otherwise a ``tabular``. Notes follow as comments.

    The offsets on each value reach the ends of its interval at ``level``.
    """
    summary = Summary(result, level, method, peak, derived)
    caption = f"{summary.title}; {summary.percent} intervals: {summary.interval_methods}"
    if summary.boot:
        caption += f"; {summary.error_source}"
    elif summary.fit._solved.fits["scaled"].any():
        caption += "; errors scaled to the residuals"
    if peak:
        caption += "; peak: " + ("" if result.shape else f"{peak.kind}, ") + "standard errors"
    if not result.shape and summary.is_straight:
        extras = (f"; {tex_text(e.name)}: ${_quantity(e)}$" for e in summary.derived_estimates())
        lines = [f"{_relation(summary)}{''.join(extras)} ({tex_text(caption)})"]
    else:
        lines = [*_tabular(_rows(summary)), tex_text(caption + ".")]
    if local := summary.local_equation:
        lines.append(_polynomial(summary.response, local))
    remarks = filter(None, [summary.goodness, *summary.notes])
    return "\n".join([*lines, *(f"% {printable(remark)}" for remark in remarks)])


def _number(digits: str) -> str:
    digits = re.sub(r"e\+?(-?)0*(\d+)", r" \\times 10^{\1\2}", digits)
    return digits.replace("inf", r"\infty").replace("nan", r"\cdots")


def _quantity(estimate: Estimate) -> str:
    precision = estimate.precision
    power = rf" \times 10^{{{precision.exponent}}}" if precision.exponent else ""
    value, below, above, high, error = (
        _number(precision.digits(number))
        for number in (
            estimate.value,
            estimate.value - estimate.low,
            estimate.high - estimate.value,
            estimate.high,
            estimate.stderr,
        )
    )
    if estimate.fixed or np.isnan(estimate.value):
        return value + power
    if estimate.at_zero:
        return f"< {high}{power}"
    if not estimate.method or below == above:
        body = rf"{value} \pm {above if estimate.method else error}"
    else:
        body = f"{value}^{{+{above}}}_{{-{below}}}"
    return f"({body}){power}" if power else body


def _variable(label: str) -> str:
    return label if len(label) == 1 and label.isascii() and label.isalpha() else tex_text(label)


def _relation(summary: Summary) -> str:
    intercept, *slopes = summary.estimates()
    scatter = slopes.pop() if summary.model.form.has_scatter else None
    response = _variable(summary.response)
    terms = [
        rf" + ({_quantity(slope)})\,{shifted(_variable(label), _number(negated(pivot)))}"
        for slope, (_, label, pivot) in zip(slopes, summary.predictors, strict=True)
    ]
    equation = f"${response} = ({_quantity(intercept)}){''.join(terms)}$"
    if "mswd" in summary.statistics:
        return f"{equation}, with MSWD ${_number(format(summary.statistics['mswd'], '.3g'))}$"
    if scatter is None:
        return equation
    held = "fixed at " * scatter.fixed
    return f"{equation}, with intrinsic scatter {held}${_quantity(scatter)}$ along ${response}$"


def _rows(summary: Summary) -> list[list[str]]:
    fit, identities = summary.fit, summary.identities if summary.fit.shape else {}
    if not fit.shape:
        rows = [[tex_text(e.name), f"${_quantity(e)}$"] for e in summary.listed()]
        return [["parameter", "estimate"], *rows]
    names = [estimate.name for estimate in summary.listed((0,) * len(fit.shape))]
    return [[*map(tex_text, identities), "$N$", *map(tex_text, names), "status"]] + [
        [
            *(tex_text(column[row]) for column in identities.values()),
            str(fit.n[index]),
            *(f"${_quantity(estimate)}$" for estimate in summary.listed(index)),
            tex_text(fit.status[index]),
        ]
        for row, index in enumerate(np.ndindex(fit.shape))
    ]


def _tabular(rows: list[list[str]]) -> list[str]:
    header, *body = (" & ".join(row) + r" \\" for row in rows)
    begin = rf"\begin{{tabular}}{{l{'r' * (len(rows[0]) - 1)}}}"
    return [begin, r"\hline", header, r"\hline", *body, r"\hline", r"\end{tabular}"]


def _divisor(number: str) -> str:
    return f"({number})" if "times" in number else number


def _polynomial(response: str, local: LocalEquation) -> str:
    terms = [
        signed(_number(coefficient))
        + "".join(
            rf"\,{u}" + f"^{{{p}}}" * (p > 1) for u, p in zip("uv", powers, strict=False) if p
        )
        for coefficient, powers in local.terms
    ]
    axes = [
        f"${u} = {shifted(_variable(label), _number(offset))} / {_divisor(_number(scale))}$"
        for u, label, offset, scale in local.axes
    ]
    total = "".join(terms).removeprefix(" +")
    return f"${_variable(response)} ={total}$, where {' and '.join(axes)}."
