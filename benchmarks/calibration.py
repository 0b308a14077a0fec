"""Bias and coverage of the default fit on the simulated data of laws.py, solved as batches.

Usage: python benchmarks/calibration.py [CASE ...] [--sets 1000] [--figure FILE] [--likelihoods]

--likelihoods compares the named likelihoods instead.
"""

import argparse
from typing import NamedTuple

import laws
import numpy as np

from bootfit.inference.fit_intervals import profile_intervals

SIZES = (25, 100, 1000)
#: Each set has its own matrix to diagonalise, so its largest size is smaller.
LARGEST = {"correlated rows, with x errors": 250}
#: From these sizes on, profiles take many minutes, and the Hessian's intervals stand in.
SLOW = {
    "40% limits, bimodal x": 25,
    "truncated, with x errors": 25,
    "correlated rows, with x errors": 100,
}


class Cell(NamedTuple):
    #: The first parameter's median error in standard errors, and its spread.
    bias: float
    spread: float
    #: Of each parameter's 95% interval, in percent.
    coverage: list
    failed: int


def study(case, sets, n, profiled=True, **options):
    run, truth = case(np.random.default_rng(n), (sets, n))
    fit = run(**options)
    # This is fit.interval() without the scatter's, which takes the longest.
    ends = (
        profile_intervals(fit._solved, 0.95, [*truth])
        if profiled
        else fit.interval(0.95, "hessian")
    )
    covered = [(ends[name].low <= at) & (at <= ends[name].high) for name, at in truth.items()]
    name, value = next(iter(truth.items()))
    errors = (fit.params[name] - value)[fit.ok]
    spread = np.subtract(*np.quantile(errors, [0.8413, 0.1587])) / 2
    bias = np.median(errors / fit.stderr[name][fit.ok])
    return Cell(bias, spread, [100 * np.mean(c[fit.ok]) for c in covered], np.sum(~fit.ok))


def print_row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def study_default(cases, sets):
    header = [
        "case",
        "N",
        "bias",
        "slope",
        "intercept",
        "failed",
        "spread",
        "marginal: bias",
        "failed",
    ]
    print_row(*header)
    print_row(*["---"] * len(header))
    found = {}
    for name, case in cases.items():
        for n in (min(size, LARGEST.get(name, size)) for size in SIZES):
            ours = study(case, sets, n, n < SLOW.get(name, np.inf))
            cells = [f"{ours.bias:+.2f}", *(f"{share:.1f}" for share in ours.coverage), ours.failed]
            old = study(case, sets, n, False, likelihood="marginal") if name in laws.LINES else None
            if old:
                cells += [f"{ours.spread / old.spread:.2f}", f"{old.bias:+.2f}", old.failed]
            print_row(name, n, *cells)
            found[name, n] = ours, old
    return found


def study_likelihoods(sets):
    names = ("conditional", "marginal", "vertical", "orthogonal", "york")
    print_row("case", "N", *names)
    print_row(*["---"] * (2 + len(names)))
    for name in ("small x errors", "dx from 2 to 6", "no scatter", "dx = 20% of true x"):
        for n in SIZES[1:]:
            options = ({"likelihood": likelihood} for likelihood in names)
            cells = (study(laws.CASES[name], sets, n, False, **given) for given in options)
            print_row(name, n, *(f"{cell.bias:+.1f}, {cell.coverage[0]:.0f}" for cell in cells))


def draw(found, path):
    from matplotlib.figure import Figure

    names = list(dict.fromkeys(name for name, _ in found))
    figure = Figure((9, 1.2 + 0.26 * len(names)), layout="constrained")
    of_bias, of_coverage = figure.subplots(1, 2, sharey=True)
    of_bias.axvspan(-0.3, 0.3, color="0.92")
    of_coverage.axvspan(92, 97, color="0.92")
    for k, (marker, size) in enumerate(zip("v^o", SIZES, strict=True)):
        rows, ours, old = zip(
            *((names.index(key[0]), *cells) for key, cells in list(found.items())[k :: len(SIZES)]),
            strict=True,
        )
        style = {"marker": marker, "ms": 4.5, "ls": "", "color": f"C{k}"}
        of_bias.plot([cell.bias for cell in ours], rows, label=f"N = {size:,}", **style)
        for column, fill in enumerate(("full", "none")):
            shares = [cell.coverage[column] for cell in ours]
            of_coverage.plot(shares, np.add(rows, 0.3 * column - 0.15), fillstyle=fill, **style)
    biases = [cell.bias if cell else np.nan for cell in old]
    of_bias.plot(biases, rows, "x", color="0.4", ms=5, label="marginal, N = 1,000")
    of_bias.set_xscale("symlog", linthresh=1)
    of_bias.set_xticks(
        [-3, -1, -0.5, 0, 0.5, 1, 3, 10], ["−3", "−1", "−0.5", "0", "0.5", "1", "3", "10"]
    )
    of_bias.set_yticks(range(len(names)), [name.replace("`", "") for name in names])
    of_bias.set(xlabel="bias of the slope, in standard errors", ylim=(len(names) - 0.5, -0.5))
    of_coverage.set_xlabel("coverage in %: slope (filled) and intercept")
    figure.legend(loc="outside upper right", ncols=4, frameon=False)
    figure.savefig(path, dpi=110)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help="part of a row's name")
    parser.add_argument("--sets", type=int, default=1000)
    parser.add_argument("--figure")
    parser.add_argument("--likelihoods", action="store_true")
    arguments = parser.parse_args()
    if arguments.likelihoods:
        study_likelihoods(arguments.sets)
    else:
        parts = arguments.cases or [""]
        cases = {name: case for name, case in laws.CASES.items() if any(p in name for p in parts)}
        results = study_default(cases, arguments.sets)
        if arguments.figure:
            draw(results, arguments.figure)
