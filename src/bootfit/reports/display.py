"""The short table that a terminal or a notebook shows."""

from collections.abc import Sequence
from html import escape
from itertools import islice
from textwrap import fill
from typing import Any, NamedTuple

import numpy as np

from bootfit.inference.peaks import Peak
from bootfit.reports.escapes import printable
from bootfit.reports.summary import Estimate, Summary, negated, shifted, signed

PREVIEW_ROWS = 6
WIDTH = 100


class Sheet(NamedTuple):
    above: list[str]
    #: The first is the header.
    rows: list[list[str]]
    below: list[str]


def text(
    result: Any,
    level: float = 0.95,
    method: str | None = None,
    *,
    full: bool = False,
    peak: Peak | None = None,
    derived: Sequence[Any] = (),
) -> str:
    """A table rounded to the errors.

    A batch shows its first few fits with standard errors or, with ``full``, every fit with its
    intervals. ``peak`` adds the result of ``fit.peak()``, and ``derived`` those of ``derive`` with
    a formula, or of ``invert``.
    """
    shown = None if result.shape and not full else level
    above, rows, below = _sheet(Summary(result, shown, method, peak, derived), full)
    rows = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    lines = [
        "  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:], strict=True)]).rstrip()
        for name, *cells in rows
    ]
    return "\n".join([*map(wrapped, above), "", *lines, "", *map(wrapped, below)])


def html(result: Any, level: float = 0.95, method: str | None = None) -> str:
    """The table of ``text``, for a notebook."""

    def element(tag: str, content: str) -> str:
        return f"<{tag}>{escape(printable(content))}</{tag}>"

    def row(tag: str, cells: list[str]) -> str:
        return f"<tr>{''.join(element(tag, cell) for cell in cells)}</tr>"

    summary = Summary(result, None if result.shape else level, method)
    (title, *above), (header, *rows), below = _sheet(summary, False)
    return "\n".join(
        [
            # These classes keep MathJax away from a name that holds dollar signs.
            '<div class="tex2jax_ignore mathjax_ignore">',
            element("strong", title),
            *(element("div", line) for line in above),
            f"<table><thead>{row('th', header)}</thead><tbody>",
            *(row("td", cells) for cells in rows),
            "</tbody></table>",
            *(element("div", line) for line in below),
            "</div>",
        ]
    )


def wrapped(line: str) -> str:
    whole = {"break_long_words": False, "break_on_hyphens": False}
    return fill(printable(line), WIDTH, subsequent_indent="    ", **whole)  # type: ignore[arg-type]


def _sheet(summary: Summary, full: bool) -> Sheet:
    below = [f"Standard errors: from {summary.error_source}."]
    if summary.intervals:
        below.append(f"{summary.percent} intervals: {summary.interval_methods}.")
    if summary.fit.shape:
        rows = _batch_rows(summary, None if full else PREVIEW_ROWS)
        if hidden := np.size(summary.fit.n) - len(rows) + 1:
            below.insert(0, f"... and {hidden:,} more; table() has them all, with intervals.")
    else:
        rows = [["", "estimate", "std. error", f"{summary.percent} interval"]]
        rows += map(_parameter_row, summary.listed())
    if summary.methods:
        below.insert(0, summary.methods)
    below += _remarks(summary) + [f"Note: {note}" for note in summary.notes]
    return Sheet([summary.title, *_formula(summary)], rows, below)


def _parameter_row(estimate: Estimate) -> list[str]:
    name, show = estimate.name, estimate.precision
    if estimate.fixed:
        return [name, show(estimate.value), "fixed", ""]
    if estimate.at_zero:
        return [name, "0", "at bound", f"< {show(estimate.high)}"]
    return [name, show(estimate.value), show(estimate.stderr), interval_text(estimate)]


def interval_text(estimate: Estimate) -> str:
    show = estimate.precision
    return f"[{show(estimate.low)}, {show(estimate.high)}]" if estimate.method else ""


def _batch_cell(estimate: Estimate) -> str:
    show = estimate.precision
    if np.isnan(estimate.value):
        return ""
    if estimate.fixed:
        return f"{show(estimate.value)} (fixed)"
    if estimate.at_zero:
        return f"< {show(estimate.high)}" if estimate.method else "0 (at bound)"
    return f"{show(estimate.value)} ± {show(estimate.stderr)} {interval_text(estimate)}".rstrip()


def _batch_rows(summary: Summary, most: int | None) -> list[list[str]]:
    fit, identities = summary.fit, summary.identities
    extras = {n: v for n, v in summary.statistics.items() if not n.startswith("scatter")}
    words = {"peak": summary.peak.kind} if summary.peak else {}
    words["status"] = fit.status
    names = [estimate.name for estimate in summary.listed((0,) * len(fit.shape))]
    return [[*identities, "n", *names, *extras, *words]] + [
        [
            *(str(column[row]) for column in identities.values()),
            str(fit.n[index]),
            *map(_batch_cell, summary.listed(index)),
            *(f"{values[index]:.3g}" for values in extras.values()),
            *(values[index] for values in words.values()),
        ]
        for row, index in enumerate(islice(np.ndindex(fit.shape), most))
    ]


def _formula(summary: Summary) -> list[str]:
    if summary.is_straight:
        terms = [
            f" + {name if name == 'slope' else f'b[{name}]'} × {_about(label, pivot)}"
            for name, label, pivot in summary.predictors
        ]
        scatter = " ± scatter" * summary.model.form.has_scatter
        return [f"{summary.response} = intercept{''.join(terms)}{scatter}"]
    if summary.formula:
        return [f"Model: {summary.formula}"]
    if summary.is_polynomial:
        origin = summary.model.mean.origin
        origins = origin if isinstance(origin, tuple) else (origin, origin)
        axes = zip(summary.model.mean.axes, origins, strict=False)
        variables = [f"{x} = {_about(summary.fit.labels[x], at)}" for x, at in axes]
        renamed = [entry for entry in variables if entry not in ("x = x", "y = y")]
        return [f"Terms of {summary.response}, with {' and '.join(renamed)}"] if renamed else []
    return []


def _about(label: str, pivot: Any) -> str:
    first = np.ravel(pivot)[0]
    return shifted(label, negated(first) if np.all(pivot == first) else "-pivot")


def _remarks(summary: Summary) -> list[str]:
    fit, lines = summary.fit, []
    numbers = {} if fit.shape else summary.statistics
    for name, (centre, width) in (summary.model.priors or {}).items():
        given = f": {centre:g} ± {width:g}" if np.ndim(centre) == 0 else ""
        lines.append(f"Prior on {name}{given}.")
    if summary.model.form.has_scatter and summary.model.likelihood != "york":
        line = f"Scatter: along {summary.response}"
        if "scatter_perpendicular" in numbers and fit.ok:
            show = summary.estimates()[-1].precision
            if "scatter_corrected" in numbers:
                line += f"; corrected for sample size {show(numbers['scatter_corrected'])}"
            line += f"; perpendicular {numbers['scatter_perpendicular']:.3g}"
        lines.append(line + ".")
    if summary.goodness:
        lines.append(summary.goodness)
    if "mswd" in numbers:
        lines.append(f"MSWD: {numbers['mswd']:.3g} on {fit.dof:g} degrees of freedom.")
    if "noise" in numbers and not summary.goodness:
        lines.append(f"Residual sd: {numbers['noise']:.3g} on {fit.dof:.10g} degrees of freedom.")
    if summary.peak and not fit.shape:
        lines.append(f"Peak: {summary.peak.kind}; its errors are to first order.")
    if local := summary.local_equation:
        terms = [
            signed(coefficient)
            + "".join(f"*{u}" + f"^{p}" * (p > 1) for u, p in zip("uv", powers, strict=False) if p)
            for coefficient, powers in local.terms[1:]
        ]
        lines.append("Rounded terms need not reproduce the fit; this form does:")
        lines.append(f"  {summary.response} = {local.terms[0][0]}{''.join(terms)}")
        lines += [f"  {u} = {shifted(x, offset)} / {scale}" for u, x, offset, scale in local.axes]
    return lines
