"""How often ``compare`` rejects a true null at 5%, and how often ``invert`` holds the true x.

Usage: python benchmarks/decisions.py [compare | invert | SETTING ...] [--sets 10000] [--joint 2000]

A setting is one batch of simulated data sets. A test of groups is one fit, so those settings
are a loop over ``--joint`` data sets.
"""

import argparse
import zlib
from functools import partial

import jax.numpy as jnp
import numpy as np

import bootfit
from bootfit import compare, fit_curve, fit_line, fit_polynomial, relative


def line(rng, sets, n, scatter=0.0, xerr=0.0, spread=0.5):
    """y = 1 + x on 2 … 32, with errors within ``spread`` of 1 in y and of ``xerr`` in x."""
    x, (dx, dy) = rng.uniform(2, 32, (sets, n)), rng.uniform(1 - spread, 1 + spread, (2, sets, n))
    y = rng.normal(1 + x, np.hypot(scatter, dy))
    return rng.normal(x, xerr * dx), y, xerr * dx if xerr else None, dy


def degree(rng, sets, n, errors, **options):
    x, y, _, dy = line(rng, sets, n, spread=0 if errors is None else 0.5)
    fit = partial(fit_polynomial, x, y, yerr=errors and errors * dy, **options)
    return compare(fit(degree=1), fit(degree=2)).p_value


def fixing(rng, sets, fixed, bare=False, options=None, **shape):
    data = line(rng, sets, **shape)
    fit = partial(fit_line, *data[: 2 if bare else 4], **options or {})
    return compare(fit(fixed=fixed), fit()).p_value


def errors_follow_x(rng, sets):
    x = rng.uniform(2, 32, (sets, 100))
    seen, y = rng.normal(x, 0.2 * x), rng.normal(1 + x, np.hypot(2, 1))
    fit = partial(fit_line, seen, y, 0.2 * x, 1.0)
    return compare(fit(fixed={"slope": 1}), fit()).p_value


def constant_cv(rng, sets):
    x = rng.uniform(2, 32, (sets, 20))
    seen, y = rng.normal(x, 0.05 * x, (2, sets, 20))
    fit = partial(fit_line, seen, y, relative(0.05), relative(0.05), scatter=False)
    return compare(fit(fixed={"intercept": 0, "slope": 1}), fit()).p_value


def weighted(rng, sets):
    x, y, _, _ = line(rng, sets, 30, spread=0)
    fit = partial(fit_polynomial, x, y, weights=rng.uniform(1, 20, x.shape))
    return compare(fit(degree=1), fit(degree=2)).p_value


def decay(x, a, tau, c):
    return a * jnp.exp(-x / tau) + c


def background(rng, sets, counts=False):
    x = np.linspace(0, 6, 30 if counts else 8)
    mean = 100 * np.exp(-x / 2) + 5 * counts
    y = rng.poisson(mean, (sets, len(x))) if counts else rng.normal(mean, 2, (sets, len(x)))
    options = {"noise": "poisson"} if counts else {"bounds": {"c": (0, None)}}
    fit = partial(fit_curve, decay, x, y, search="local", **options)
    start = {"a": 100, "tau": 2}
    return compare(fit(start, fixed={"c": 5 * counts}), fit(start | {"c": 1})).p_value


def groups(rng, sets, sizes, scatters, shared, xerr=0.0, bare=False):
    by = np.repeat(np.arange(len(sizes)), sizes)
    found = []
    for _ in range(sets):
        data = line(rng, 1, len(by), np.repeat(scatters, sizes), xerr, 0 if bare else 0.5)
        fit = partial(
            fit_line, *(a if a is None else a[0] for a in data[: 2 if bare else 4]), by=by
        )
        try:
            found.append(compare(fit(shared=shared), fit()).p_value)
        except bootfit.InputError:  # a group had no answer
            found.append(np.nan)
    return np.array(found)


SLOPE, BOTH, ZERO = {"slope": 1}, {"intercept": 1, "slope": 1}, {"scatter": 0}
NULLS = {
    "degree 1 or 2, known errors, N = 6": partial(degree, n=6, errors=1),
    "degree 1 or 2, no errors, N = 6": partial(degree, n=6, errors=None),
    "degree 1 or 2, errors 5× too small, N = 10": partial(degree, n=10, errors=0.2),
    "degree 1 or 2, survey weights, N = 30": weighted,
    "a decay's background on its bound, no errors, N = 8": background,
    "a decay's background, counts, N = 30": partial(background, counts=True),
    "slope, no errors, N = 6": partial(fixing, fixed=SLOPE, n=6, bare=True, spread=0),
    "slope, scatter 2, N = 8": partial(fixing, fixed=SLOPE, n=8, scatter=2),
    "slope, scatter 1, N = 30": partial(fixing, fixed=SLOPE, n=30, scatter=1),
    "slope, a fitted scatter that is truly 0, N = 8": partial(fixing, fixed=SLOPE, n=8),
    "slope, a fitted scatter that is truly 0, N = 100": partial(fixing, fixed=SLOPE, n=100),
    "scatter = 0, N = 6": partial(fixing, fixed=ZERO, n=6),
    "scatter = 0, N = 30": partial(fixing, fixed=ZERO, n=30),
    "scatter = 0, errors from 0.1 to 1.9, N = 30": partial(fixing, fixed=ZERO, n=30, spread=0.9),
    "scatter = 0 and the slope, N = 8": partial(fixing, fixed=ZERO | SLOPE, n=8),
    "scatter = 0 and the slope, N = 30": partial(fixing, fixed=ZERO | SLOPE, n=30),
    "scatter = 0, x errors, N = 8": partial(fixing, fixed=ZERO, n=8, xerr=1),
    "scatter = 0, x errors, N = 30": partial(fixing, fixed=ZERO, n=30, xerr=1),
    "slope, x errors, scatter 2, N = 8": partial(fixing, fixed=SLOPE, n=8, scatter=2, xerr=1),
    "slope, x errors, scatter 2, N = 30": partial(fixing, fixed=SLOPE, n=30, scatter=2, xerr=1),
    "both terms, x errors, scatter 2, N = 30": partial(fixing, fixed=BOTH, n=30, scatter=2, xerr=1),
    "slope, xerr half the sd of x, scatter 5, N = 100": partial(
        fixing, fixed=SLOPE, n=100, scatter=5, xerr=4.3
    ),
    "slope, xerr 20% of x, scatter 2, N = 100": errors_follow_x,
    "both terms, 5% errors on both axes, N = 20": constant_cv,
}
GROUPS = {
    "equal slopes, no errors, N = 6 and 30, noise 3 to 1": partial(
        groups, sizes=[6, 30], scatters=[3, 0], shared="slope", bare=True
    ),
    "equal slopes, no errors, five groups of 6": partial(
        groups, sizes=[6] * 5, scatters=[0] * 5, shared="slope", bare=True
    ),
    "equal slopes, x errors, scatter 2, N = 10 and 10": partial(
        groups, sizes=[10, 10], scatters=[2, 2], shared="slope", xerr=1
    ),
    "equal slopes, x errors, scatter 2 and 3, N = 30 and 20": partial(
        groups, sizes=[30, 20], scatters=[2, 3], shared="slope", xerr=1
    ),
    "equal slopes and scatters, x errors, scatter 2, N = 30 and 20": partial(
        groups, sizes=[30, 20], scatters=[2, 2], shared=["slope", "scatter"], xerr=1
    ),
}


def holds(fit, reading, truth, **options):
    low, high = fit.invert(reading[:, None], **options).interval
    return np.where(fit.ok, (low[:, 0] <= truth) & (truth <= high[:, 0]), np.nan)


def calibration(rng, sets, n, noise=1.0, repeats=1):
    x = np.linspace(0, 10, n)
    fit = fit_line(x, rng.normal(1 + x, noise, (sets, n)))
    return holds(fit, rng.normal(8, noise / repeats**0.5, sets), 7, repeats=repeats)


def with_scatter(rng, sets, n, scatter, xerr=0.0):
    fit = fit_line(*line(rng, sets, n, scatter, xerr))
    return holds(fit, rng.normal(21, np.hypot(scatter, 1), sets), 20, yerr=1.0)


def parabola(rng, sets, error):
    x = np.linspace(0, 10, 12)
    y = rng.normal(x - 0.03 * x**2, 0.1, (sets, 12))
    return holds(fit_polynomial(x, y, 2, error), rng.normal(6 - 0.03 * 36, 0.1, sets), 6)


def proportional(rng, sets):
    x = np.geomspace(1, 100, 8)
    fit = fit_line(x, rng.normal(2 * x, 0.1 * x, (sets, 8)), yerr=relative(0.05), scatter=False)
    return holds(fit, rng.normal(60, 3, sets), 30)


def hill(x, bottom, top, ec50, slope):
    return bottom + (top - bottom) / (1 + (x / ec50) ** slope)


def dose(rng, sets, truth):
    x, start = np.repeat([0, 0.01, 0.03, 0.1, 0.3, 1, 3, 10], 3), [5, 100, 0.3, 1.2]
    fit = fit_curve(hill, x, rng.normal(hill(x, *start), 3, (sets, 24)), start, search="local")
    return holds(fit, rng.normal(hill(truth, *start), 3, sets), truth)


def counted(rng, sets):
    x = np.linspace(0, 10, 12)
    fit = fit_line(x, rng.poisson(10 + 5 * x, (sets, 12)), noise="poisson")
    return holds(fit, rng.poisson(30, sets), 4)


READINGS = {
    "line, no errors, N = 5": partial(calibration, n=5),
    "line, no errors, N = 8, mean of three readings": partial(calibration, n=8, repeats=3),
    "line with a slope of 3 standard errors, N = 8": partial(calibration, n=8, noise=3.0),
    "line, scatter 2, N = 10": partial(with_scatter, n=10, scatter=2),
    "line, scatter 1, N = 30": partial(with_scatter, n=30, scatter=1),
    "line, x errors, scatter 2, N = 30": partial(with_scatter, n=30, scatter=2, xerr=1),
    "line, 5% errors, N = 8": proportional,
    "line, counts, N = 12": counted,
    "parabola, known errors, N = 12": partial(parabola, error=0.1),
    "parabola, errors 5× too small, N = 12": partial(parabola, error=0.02),
    "dose–response at its EC50, N = 24": partial(dose, truth=0.3),
    "dose–response on its plateau, N = 24": partial(dose, truth=8.0),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("settings", nargs="*", help="compare, invert, or part of a setting's name")
    parser.add_argument("--sets", type=int, default=10_000)
    parser.add_argument("--joint", type=int, default=2000)
    args = parser.parse_args()
    for kind, settings in (("compare", NULLS | GROUPS), ("invert", READINGS)):
        for name, simulate in settings.items():
            if args.settings and not any(word == kind or word in name for word in args.settings):
                continue
            rng = np.random.default_rng(zlib.crc32(name.encode()))
            found = simulate(rng, args.joint if name in GROUPS else args.sets)
            answered = found[~np.isnan(found)]
            share = np.mean(answered < 0.05 if kind == "compare" else answered)
            lost = len(found) - len(answered)
            print(f"| {kind} | {name} | {100 * share:.1f} | {lost} with no answer |", flush=True)


if __name__ == "__main__":
    main()
