"""How often a curve's best minimum is found with no start values, and how quickly.

Usage: python benchmarks/starts.py [MODEL ...] [--draws 8]

The best minimum is the lower of ours and that which SciPy reaches from the true values.
"""

import argparse
import sys
import warnings
from functools import partial
from pathlib import Path

import jax.numpy as jnp
import numpy as np
from scipy import optimize
from workloads import duration, warm

import bootfit

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from everyday_models import MODELS, best_chi2, draw, in_numpy


def count_successes(names, draws):
    print("| model | best minimum | refused | wrong |\n|---|---|---|---|")
    totals = np.zeros(3, int)
    for name in names:
        counts = np.zeros(3, int)
        for seed in range(draws):
            x, y, yerr = draw(name, seed)
            try:
                fit = bootfit.fit_curve(MODELS[name].formula, x, y, yerr=yerr)
                counts[2 * (fit.chi2 > best_chi2(name, x, y, yerr) + 1e-3)] += 1
            except bootfit.FitError:
                counts[1] += 1
        totals += counts
        print("| " + " | ".join(map(str, [name, *counts])) + " |", flush=True)
    print("| " + " | ".join(map(str, ["all", *totals])) + " |")


def broken_lines(sets=200):
    """From a start, against the exact best: it lies on a point, or where two lines cross."""
    x, rng = np.arange(1, 21.0), np.random.default_rng(0)
    y = rng.normal(2 + 0.5 * np.maximum(x - 11.5, 0), 0.5, (sets, 20))

    def least_rss(row):
        sides = ([np.polyfit(x[part], row[part], 1) for part in (x <= k, x > k)] for k in x[1:-2])
        breaks = [*x[1:-1], *(np.roots(left - right)[0] for left, right in sides)]
        designs = (np.c_[x**0, x, np.maximum(x - k, 0)] for k in breaks)
        return min(np.sum((row - a @ np.linalg.lstsq(a, row)[0]) ** 2) for a in designs)

    best = np.array([*map(least_rss, y)])
    for start in (None, [2, 0, 1, 10.3]):
        fits = bootfit.fit_curve("a + b*x + c*max(x - k, 0)", x, y, start)
        print(f"broken lines from {start}: {np.sum(fits.deviance < best + 1e-6)} of {sets}")


def blended_peaks(sets=80):
    """Against SciPy from the true values. In every fourth set the second peak is a dip."""

    def written_in(xp):
        return lambda x, a, k, b, m, s, c, n, t: (
            a * xp.exp(-k * x)
            + b * xp.exp(-(((x - m) / s) ** 2))
            + c * xp.exp(-(((x - n) / t) ** 2))
        )

    curve, ours = written_in(np), written_in(jnp)
    x, found = np.arange(1.0, 251), 0
    for seed in range(sets):
        rng = np.random.default_rng(seed)
        m, b, s, c, apart, t = rng.uniform([80, 50, 15, 50, 22, 15], [140, 110, 25, 110, 42, 25])
        truth = [100, 0.011, b, m, s, c * (-0.5 if seed % 4 == 3 else 1), m + apart, t]
        y = rng.normal(curve(x, *truth), 2.5)
        best = optimize.least_squares(lambda p, y=y: curve(x, *p) - y, truth).cost * 2
        found += bootfit.fit_curve(ours, x, y[None]).deviance[0] < best * (1 + 1e-5)
    print(f"blended peaks: {found} of {sets}")


def race():
    generous = {
        "Gaussian": [(0, 100), (6500, 6630), (0.1, 50), (-100, 100)],
        "Lorentzian": [(0, 1e4), (500, 540), (0.01, 40), (-1e3, 1e3)],
        "logistic": [(-200, 200), (-200, 200), (1e-10, 1e-2), (0.1, 10)],
    }
    for name, bounds in generous.items():
        x, y, yerr = draw(name, 0, 100)
        curve, formula = in_numpy(name), MODELS[name].formula

        def cost(params, curve=curve, data=(x, y, yerr)):
            return np.sum(((data[1] - curve(data[0], *params)) / data[2]) ** 2)

        ours = warm(partial(bootfit.fit_curve, formula, x, y, yerr=yerr), 5)
        theirs = warm(partial(optimize.differential_evolution, cost, bounds, seed=0))
        print(f"{name}: {duration(ours)} against {duration(theirs)}, {theirs / ours:.1f}×")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", metavar="MODEL")
    parser.add_argument("--draws", type=int, default=8)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", RuntimeWarning)
    count_successes(arguments.models or MODELS, arguments.draws)
    if not arguments.models:
        broken_lines()
        blended_peaks()
        race()
