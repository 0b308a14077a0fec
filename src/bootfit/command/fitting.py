"""``bootfit line``, ``plane``, ``curve`` and ``surface``: read, fit, resample and report."""

import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np

import bootfit
from bootfit import reports
from bootfit.command import answers, outputs
from bootfit.command.arguments import SCALINGS
from bootfit.command.columns import Columns
from bootfit.command.reading import read, read_matrix
from bootfit.errors import InputError
from bootfit.reports.escapes import printable
from bootfit.reports.summary import Summary

ALL_FAILED, SOME_FAILED = 1, 3


def run(args: Namespace, leads: bool) -> int:
    """Every process computes, so that all finish together; only the one that leads writes."""
    columns = read(args)
    result = fit = _fit(args, columns)
    used = _input_record(args, columns, fit)
    # A mistake in these must not wait for a long bootstrap.
    derived = answers.asked_of(args, fit)
    outputs.check_groups(args, fit)
    if leads:
        stream = sys.stdout if args.format == "table" else sys.stderr
        print(*map(printable, _statement(used)), "", sep="\n", file=stream, flush=True)
    if args.bootstrap:
        result = fit.bootstrap(
            args.bootstrap,
            args.seed,
            method=args.method,
            block_length=args.block_length,
            **columns.given("strata", "clusters"),
            checkpoint=_checkpoint(args, "bootstrap"),
            progress=None if leads else False,
        )
        derived = answers.asked_of(args, result)
    if leads and args.save:
        result.save(args.save)
    report = _report(args, result, used, derived)
    if leads:
        try:
            outputs.draw_figures(args, result)
        finally:  # a figure that fails must not cost the numbers
            print(report)
        for note in Summary(result, None, derived=derived).notes if args.format == "csv" else ():
            print(f"Note: {note}", file=sys.stderr)
    return 0 if np.all(fit.ok) else SOME_FAILED if np.any(fit.ok) else ALL_FAILED


def _fit(args: Namespace, columns: Columns) -> Any:
    options: dict[str, Any] = {
        "data": columns,
        **columns.given("y", "z", "xerr", "yerr", "zerr", "rho"),
        **columns.given("upper", "lower", "weights", "counts"),
        "by": columns.by or None,
        "truncated": tuple(map(columns.given("low", "high").get, ("low", "high"))),
        "ycov": args.ycov and read_matrix(args.ycov),
        "errors": args.errors,
        "scale_errors": SCALINGS[args.scale_errors],
        "shared": args.shared,
        "noise": args.noise,
        "robust": args.robust,
        "fixed": dict(args.fix) if args.fix else None,
        "priors": dict(args.prior) if args.prior else None,
        "nan_policy": "omit" if args.omit_nan else "raise",
        "devices": args.devices,
        "dtype": "float32" if args.float32 else None,
        "checkpoint": _checkpoint(args, "fit") if args.by else None,
    }
    if args.command == "surface":
        degree = args.degree[0] if len(args.degree) == 1 else tuple(args.degree)
        options |= {"degree": degree, "origin": tuple(args.origin), "scatter": args.scatter}
        return bootfit.fit_surface("x", **options)
    if args.command == "curve":
        named = {"start": dict(args.start or ()), "bounds": dict(args.bounds or ())}
        options |= {"scatter": args.scatter, "search": args.search, "origin": args.origin, **named}
        return bootfit.fit_curve(args.model, "x", **options)
    pivot = args.pivot or [0.0]
    options |= {
        "likelihood": args.likelihood,
        "pivot": pivot[0] if len(pivot) == 1 else pivot,
    }
    if args.command == "line":
        return bootfit.fit_line("x", **options)
    roles = {columns.name(f"x{k}"): f"x{k}" for k in range(1, len(args.x) + 1)}
    if len(roles) < len(args.x):
        raise InputError("--x names a column twice")
    given = columns.given(*(f"{role}err" for role in roles.values()))
    errors = {name: given[f"{role}err"] for name, role in roles.items() if f"{role}err" in given}
    return bootfit.fit_plane(roles, xerr=errors or None, **options)


def _checkpoint(args: Namespace, stage: str) -> Path | None:
    """A folder belongs to one run, and with groups the fits are a run of their own."""
    return None if args.checkpoint is None else Path(args.checkpoint, stage if args.by else "")


def _input_record(args: Namespace, columns: Columns, fit: Any) -> dict[str, Any]:
    table = columns.table
    filtered = 0 if table is None else table.n_filtered
    return {
        "file": args.file,
        "columns": dict(sorted(columns.names.items(), key=lambda item: item[0][0] not in "xyz")),
        "sigmas": args.sigmas,
        "rows": columns["z"].size if table is None else table.n_rows + filtered,
        "used": int(np.sum(fit.n)),
        "filtered": filtered,
        "where": args.where,
        "left_out": fit.left_out,
    }


def _statement(used: dict[str, Any]) -> list[str]:
    reasons = [f"{used['filtered']:,} filtered out by --where"] * bool(used["where"])
    reasons += [
        f"{count:,} {'with a missing value' if reason == 'masked' else reason}"
        for reason, count in used["left_out"].items()
    ]
    source = "standard input" if used["file"] == "-" else used["file"]
    return [
        f"Used {used['used']:,} of {used['rows']:,} rows of {source}"
        + f" ({', '.join(reasons)})" * bool(reasons),
        "Columns: " + ", ".join(f"{role} = {name}" for role, name in used["columns"].items()),
        *[f"The errors are read as {used['sigmas']:g} sigma."] * (used["sigmas"] != 1),
    ]


def _report(args: Namespace, result: Any, used: dict[str, Any], derived: list[Any]) -> str:
    peak = getattr(result, "fit", result).peak() if getattr(args, "peak", False) else None
    asked = result, args.level, args.interval
    if args.format == "table":
        return reports.text(*asked, peak=peak, derived=derived, full=True)
    if args.format == "json":
        return reports.json(*asked, peak=peak, derived=derived, extra={"input": used})
    return getattr(reports, args.format)(*asked, peak=peak, derived=derived)
