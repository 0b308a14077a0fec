"""Results at full precision, for other programs."""

import io
from collections.abc import Mapping, Sequence
from csv import writer
from json import dumps
from math import isfinite
from typing import Any

import numpy as np
lazy import pandas

from bootfit.inference.peaks import Peak
from bootfit.reports.escapes import spreadsheet_text
from bootfit.reports.summary import Summary

SUFFIXES = ("", "_stderr", "_low", "_high")


def table(
    result: Any,
    level: float | None = 0.95,
    method: str | None = None,
    *,
    peak: Peak | None = None,
    derived: Sequence[Any] = (),
) -> Any:
    """A pandas data frame with a row for each fit; ``level=None`` leaves out the intervals.

    A parameter whose columns would take the name of another column gains an underscore.
    """
    return pandas.DataFrame(_columns(Summary(result, level, method, peak, derived)))


def csv(
    result: Any,
    level: float | None = 0.95,
    method: str | None = None,
    *,
    peak: Peak | None = None,
    derived: Sequence[Any] = (),
) -> str:
    """The rows of ``table``, with NaN as a blank cell."""

    def cell(value: Any) -> Any:
        return (
            spreadsheet_text(value) if isinstance(value, str) else value if value == value else ""
        )

    columns = _columns(Summary(result, level, method, peak, derived))
    rows = [list(columns), *zip(*(column.tolist() for column in columns.values()), strict=True)]
    buffer = io.StringIO()
    writer(buffer, lineterminator="\n").writerows(map(cell, row) for row in rows)
    return buffer.getvalue().removesuffix("\n")


def json(
    result: Any,
    level: float | None = 0.95,
    method: str | None = None,
    *,
    peak: Peak | None = None,
    derived: Sequence[Any] = (),
    extra: Mapping[str, Any] | None = None,
) -> str:
    """Strict JSON, with null for NaN and infinity. In a batch, each number becomes a list."""
    summary = Summary(result, level, method, peak, derived)
    fit, boot = summary.fit, summary.boot
    record = {
        "model": summary.kind,
        **summary.settings,
        "labels": fit.labels,
        "methods": fit.methods,
    }
    if fit.groups is not None:
        record["groups"] = fit.groups
    record |= {
        "status": fit.status,
        "ok": fit.ok,
        "n": fit.n,
        "params": fit.params,
        "stderr": summary.stderr,
        "stderr_method": summary.stderr_method,
        "errors_scaled": fit._solved.shaped(fit._solved.fits["scaled"]),
        "level": level,
        "interval": {name: np.stack(ends, -1) for name, ends in summary.intervals.items()},
        "interval_method": {name: ends.method for name, ends in summary.intervals.items()},
        "names": fit.names,
        "fixed": fit.fixed,
        "cov": result.cov,
        "deviance": fit.deviance,
        "dof": fit.dof,
        **summary.statistics,
    }
    if summary.is_polynomial:
        record["local"] = fit.local._asdict() | {"powers": summary.model.mean.powers}
    if peak:
        record["peak"] = peak._asdict()
    if derived:
        record["derived"] = {
            quantity.name: {
                "value": quantity.value,
                "stderr": quantity.stderr,
                "interval": np.stack(quantity.interval, -1),
                "interval_method": quantity.interval.method,
            }
            for quantity in derived
        }
    if boot:
        about = ("n", "method", "seed", "n_failed", "failures")
        record["bootstrap"] = {name: getattr(boot, name) for name in about}
        record["hessian_stderr"] = fit.stderr
    record |= {"left_out": fit.left_out, "notes": summary.notes, **(extra or {})}
    return dumps(_strict(record), indent=2, allow_nan=False, default=str)


def _strict(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {key: _strict(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [_strict(entry) for entry in value]
    return None if isinstance(value, float) and not isfinite(value) else value


def _columns(summary: Summary) -> dict[str, np.ndarray]:
    fit = summary.fit
    columns = {**(summary.identities if fit.shape else {}), "status": fit.status, "n": fit.n}
    trailing = _trailing_columns(summary)
    quantities = {
        name: (
            fit.params[name],
            summary.stderr[name],
            *(summary.intervals and summary.intervals[name]),
        )
        for name in fit.names
    }
    quantities |= {d.name: (d.value, d.stderr, *d.interval) for d in summary.derived}
    for name, values in quantities.items():
        stem = name
        while any(stem + end in columns or stem + end in trailing for end in SUFFIXES):
            stem += "_"
        columns |= {stem + end: value for end, value in zip(SUFFIXES, values, strict=False)}
    return {name: np.ravel(values) for name, values in (columns | trailing).items()}


def _trailing_columns(summary: Summary) -> dict[str, Any]:
    columns = dict(summary.statistics)
    if summary.boot:
        columns["failed_replicates"] = summary.boot.n_failed
    if peak := summary.peak:
        columns["peak_kind"] = peak.kind
        for axis, position in peak.position.items():
            columns |= {f"peak_{axis}": position, f"peak_{axis}_stderr": peak.stderr[axis]}
    if summary.is_polynomial:
        centre, scale, coefficients = summary.fit.local
        for k, axis in enumerate(summary.model.mean.axes):
            columns |= {f"centre_{axis}": centre[..., k], f"scale_{axis}": scale[..., k]}
        columns |= {f"local_{name}": value for name, value in coefficients.items()}
    return columns
