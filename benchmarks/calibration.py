"""Bias and coverage of every likelihood on simulated lines, solved as batches.

Usage: python benchmarks/calibration.py [--sets 2000] [--full]

Each case changes one thing from the first. --full crosses all the factors and prints CSV.
"""

import argparse
import itertools
from typing import NamedTuple

import numpy as np

import bootfit

SIZES = (20, 100, 1000)


class Case(NamedTuple):
    """y = 1 + x ± scatter; the true x has a standard deviation of 8.7, and yerr is near 1."""

    xerr: float = 1.0
    skewed: bool = False
    scatter: float = 2.0
    outliers: bool = False
    xerr_follows_x: bool = False


CASES = {
    "small x errors": Case(),
    "large x errors": Case(xerr=4),
    "skewed x": Case(skewed=True),
    "skewed x, large x errors": Case(xerr=4, skewed=True),
    "small scatter": Case(scatter=0.5),
    "no scatter": Case(scatter=0),
    "10% outliers": Case(outliers=True),
    "x errors follow x": Case(xerr=4, xerr_follows_x=True),
}
FITS = {
    "marginal": {},
    "vertical": {"likelihood": "vertical"},
    "orthogonal": {"likelihood": "orthogonal"},
    "york": {"likelihood": "york"},
    "robust": {"robust": True},
}


def simulate(case, sets, n, seed=0):
    rng, shape = np.random.default_rng([seed, n]), (sets, n)
    true_x = (
        8.66 * (rng.exponential(size=shape) - 1) if case.skewed else rng.uniform(-15, 15, shape)
    )
    dx, dy = rng.uniform(0.5, 1.5, (2, *shape))
    dx = case.xerr * ((true_x + 16) / 16 if case.xerr_follows_x else dx)
    noise = rng.normal(size=(4, *shape))
    y = 1 + true_x + case.scatter * noise[0] + dy * noise[1]
    if case.outliers:
        y[:, : n // 10] += 30 * noise[3, :, : n // 10]
    return true_x + dx * noise[2], y, dx, dy


def coverage(intervals, case, ok):
    truth = {"intercept": 1, "slope": 1, "scatter": case.scatter}
    return [
        100 * np.mean(((low <= truth[name]) & (truth[name] <= high))[ok])
        for name, (low, high) in intervals.items()
    ]


def study(case, sets, n, replicates=0, **options):
    """Median slope bias in standard errors, then the three coverages, then failed fits."""
    fit = bootfit.fit_line(*simulate(case, sets, n), **options)
    bias = np.nanmedian((fit.params["slope"] - 1) / fit.stderr["slope"])
    row = [bias, *coverage(fit.interval(), case, fit.ok), np.sum(~fit.ok)]
    if replicates:
        fit = bootfit.fit_line(*simulate(case, sets // 2, n), **options)
        row += coverage(fit.bootstrap(replicates).interval(method="expanded"), case, fit.ok)[:2]
    return row


def print_tables(sets, replicates):
    print(
        "| case | N | marginal: bias | intercept | slope | scatter | bootstrap | failed | "
        + " | ".join(list(FITS)[1:])
        + " |"
    )
    print("|---" * (7 + len(FITS)) + "|")
    for (name, case), n in itertools.product(CASES.items(), SIZES):
        resampled_too = n < 1000 and case._replace(skewed=False) == Case()
        bias, a, b, scatter, failed, *resampled = study(case, sets, n, replicates * resampled_too)
        cells = [name, n, f"{bias:+.2f}", f"{a:.1f}", f"{b:.1f}", f"{scatter:.1f}"]
        cells += [", ".join(f"{value:.1f}" for value in resampled), failed]
        for options in list(FITS.values())[1:]:
            bias, _, b, *_ = study(case, sets // (2 if n < 1000 else 8), n, **options)
            cells.append(f"{bias:+.1f}, {b:.0f}")
        print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_robustness(sets):
    for n in SIZES:
        clean = bootfit.fit_line(*simulate(Case(), sets, n))
        robust = bootfit.fit_line(*simulate(Case(outliers=True), sets, n), robust=True)
        shift = abs(robust.params["slope"] - clean.params["slope"]) / clean.stderr["slope"]
        print(f"N = {n}: robust slope with outliers, {np.nanmean(shift):.2f} errors from clean")


def print_full_cross(sets):
    print(*Case._fields, "n,fit,bias,intercept,slope,scatter_coverage,failed", sep=",")
    both = (False, True)
    for factors in itertools.product((1, 4), both, (2, 0.5, 0), both, both):
        for n, (name, options) in itertools.product(SIZES, FITS.items()):
            row = np.round(study(Case(*factors), sets, n, **options), 2)
            print(*factors, n, name, *row, sep=",", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", type=int, default=2000)
    parser.add_argument("--replicates", type=int, default=400)
    parser.add_argument("--full", action="store_true")
    arguments = parser.parse_args()
    if arguments.full:
        print_full_cross(arguments.sets)
    else:
        print_tables(arguments.sets, arguments.replicates)
        print_robustness(arguments.sets)
