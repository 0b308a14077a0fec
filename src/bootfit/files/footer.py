"""Totals and averages below the data, which must not be fitted as points."""

import re

import numpy as np

from bootfit.errors import InputError
from bootfit.files.cells import Cells

FOOTER_ROWS = 8
SUMMARY_LABEL = re.compile(
    r"((grand|sub|weighted)[ -]?)?(totals?|totale|sum|summe|gesamt|suma|somme|mean|average|avg"
    r"|median|mittelwert|moyenne|std\.? ?(dev)?|stdev|standard deviation|minimum|maximum|Σ|合计)"
    r"( *\(.*\)| of .*| all)?[ :.]*",
    re.IGNORECASE,
)


def check_footer(cells: Cells, numbers: list[np.ndarray], kept: np.ndarray) -> None:
    """Refuse a summary row that no filter drops. ``numbers`` are columns before filtering."""
    start = max(0, cells.n_rows - FOOTER_ROWS)
    has_words = False
    for index in cells.loaded:
        name, tail = cells.names[index], cells.column(index, slice(start, None))
        if tail.dtype.kind != "U":
            has_words |= bool(np.isnan(tail[-1]))  # a blank in place of a row's number
            continue
        has_words |= cells.notation.number(str(tail[-1])) is None or not tail[-1]
        for row, label in enumerate(tail.tolist(), start):
            if kept[row] and SUMMARY_LABEL.fullmatch(label) and _is_footer(cells, index, label):
                raise InputError(
                    f"{cells.locate(row)} is labelled {label!r}, so it looks like a summary of the "
                    f"data; delete it or drop it with --where '{name}!={label}' "
                    "(or, if it is a point, rename it)"
                )
    # An unlabelled mean is left alone: designed experiments often end on their centre point.
    for statistic in ("sum", "mean") if has_words else ("sum",):
        if kept[-1] and _summarises(numbers, statistic):
            raise InputError(
                f"{cells.locate(cells.n_rows - 1)} is the {statistic} of the rows above it, so it "
                "looks like a total; delete it or drop it with --where (or, if it is a point, "
                "move it up)"
            )


def _is_footer(cells: Cells, index: int, label: str) -> bool:
    """Whether a label is rare; a common one is a category, such as "total" beside "partial"."""
    count = np.count_nonzero(cells.column(index, slice(None)) == label)
    return bool(count == 1 or (label.lower().startswith("sub") and count < cells.n_rows / 2))


def _summarises(columns: list[np.ndarray], statistic: str) -> bool:
    """Whether the last row is that statistic, to its digits, in two columns and most others."""
    judged = [column for column in columns if np.isfinite(column[-1]) and column[-1] != 0]
    matches = 0
    for seen, column in enumerate(judged):
        if 2 * (seen - matches) >= len(judged):  # the other columns cannot outvote these
            return False
        last, above = float(column[-1]), column[:-1]
        with np.errstate(all="ignore"):
            total = above.sum()
            if not np.isfinite(total):
                above = above[np.isfinite(above)]
                total = above.sum()
            if len(above) < 4:
                continue
            miss = abs(last - (total if statistic == "sum" else total / len(above)))
            decimals = len(np.format_float_positional(last).partition(".")[2])
            rounding = max(0.51 * 10.0**-decimals, 1e-12 * abs(last))
            matches += bool(miss <= rounding and miss < 0.02 * above.std())
    return matches >= 2 and 2 * matches > len(judged)
