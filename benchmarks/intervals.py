"""How often each kind of 95% interval holds the truth, where errors are right and where not.

Usage: python benchmarks/intervals.py [SETTING ...] [--sets 2000] [--replicates 500]

Each setting is one batch of simulated data sets with y = 1 + x. A cell gives the percentage of
intervals that hold the slope, then the intercept; the last two columns are for other things.
"""

import argparse
from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from scipy import stats

import bootfit

BOOTSTRAPS = ("pairs", "residual", "wild", "parametric")
TEXTBOOK = ("percentile", "basic", "bca")


class Setting(NamedTuple):
    fit: bootfit.Fit
    #: Methods left out: the setting breaks their assumptions on purpose, or they refuse it.
    unsuited: tuple = ()
    units: dict = {}  # noqa: RUF012
    scatter: float | None = None


def even(sets, n):
    return np.tile(np.linspace(0, 10, n), (sets, 1))


def right_errors(rng, sets):
    x, dy = even(sets, 30), rng.uniform(0.5, 1.5, (sets, 30))
    return Setting(bootfit.fit_polynomial(x, rng.normal(1 + x, dy), 1, dy))


def line_with_scatter(rng, sets, n=30, scatter=2.0, xerr=1.0):
    x, (dx, dy) = rng.uniform(-15, 15, (sets, n)), rng.uniform(0.5, 1.5, (2, sets, n))
    y = rng.normal(1 + x, np.hypot(scatter, dy))
    fit = bootfit.fit_line(
        rng.normal(x, xerr * dx), y, dx if xerr else None, dy, likelihood="marginal"
    )
    return Setting(fit, scatter=scatter)


def no_errors(rng, sets):
    x = even(sets, 6)
    return Setting(bootfit.fit_line(x, rng.normal(1 + x)), scatter=1.0)


def small_errors(rng, sets):
    x, dy = even(sets, 30), rng.uniform(0.5, 1.5, (sets, 30))
    return Setting(bootfit.fit_polynomial(x, rng.normal(1 + x, dy), 1, dy / 3.2))


def isochron(rng, sets, robust=False):
    x, (dx, dy) = even(sets, 20), rng.uniform(0.05, 0.15, (2, sets, 20))
    observed = rng.normal(x, dx), rng.normal(1 + x, dy)
    fit = bootfit.fit_line(*observed, dx / 16, dy / 16, likelihood="york", robust=robust)
    return Setting(fit, BOOTSTRAPS * robust)


def curve(rng, sets):
    x = even(sets, 30) / 5
    y = rng.normal(np.exp(1 + x), 0.5)
    return Setting(bootfit.fit_curve(lambda x, a, b: jnp.exp(a + b * x), x, y, yerr=0.1))


def inverse_variances(rng, sets):
    x, dy = even(sets, 30), rng.uniform(0.2, 2, (sets, 30))
    fit = bootfit.fit_line(x, rng.normal(1 + x, dy), weights=dy**-2)
    return Setting(fit, ("residual", "parametric"))


def survey_weights(rng, sets):
    x, weights = even(sets, 30), rng.integers(1, 21, (sets, 30))
    fit = bootfit.fit_line(x, rng.normal(1 + x), weights=weights)
    return Setting(fit, ("residual", "parametric"), scatter=1.0)


def blank_limits(rng, sets):
    x = even(sets, 100)
    y, limit = rng.normal(1 + x, np.hypot(0.5, 2)), rng.normal(1 + x, 1)
    upper = y < limit
    fit = bootfit.fit_line(x, np.maximum(y, limit), yerr=np.where(upper, np.nan, 2), upper=upper)
    return Setting(fit, BOOTSTRAPS[1:], scatter=0.5)


def leverage(rng, sets, lognormal=False, power=0.0):
    x = rng.lognormal(size=(sets, 30)) if lognormal else np.tile(np.logspace(0, 2, 10), (sets, 1))
    unsuited = ("default", "hessian", "residual", "parametric") * (power > 0)
    return Setting(bootfit.fit_polynomial(x, rng.normal(1 + x, x**power), 1), unsuited)


def growing_noise(rng, sets):
    x = even(sets, 50)
    fit = bootfit.fit_line(x, rng.normal(1 + x, 0.5 + 0.2 * x))
    return Setting(fit, ("default", "hessian", "residual", "parametric"))


def clusters(rng, sets, sizes=(6,) * 10):
    labels = np.repeat(np.arange(10), sizes)
    x, noise = rng.normal(size=(2, sets, 10))[..., labels] + 0.5 * rng.normal(size=(2, sets, 60))
    unsuited = ("default", "hessian", "residual", "parametric")
    return Setting(bootfit.fit_line(x, 1 + x + noise), unsuited, {"clusters": labels})


def strata(rng, sets):
    labels = np.arange(30) // 2
    x = np.tile(labels, (sets, 1))
    return Setting(bootfit.fit_line(x, rng.normal(1 + x)), (), {"strata": labels})


def noisy_x(rng, sets, robust=False):
    x = rng.normal(size=(sets, 200))
    y = (
        1
        + x
        + np.hypot(0.5, 0.3) * (rng.standard_t(4, x.shape) if robust else rng.normal(size=x.shape))
    )
    return Setting(bootfit.fit_line(rng.normal(x), y, 1, 0.3, likelihood="marginal", robust=robust))


SETTINGS = {
    "right errors": right_errors,
    "right errors on both axes, with scatter": line_with_scatter,
    "no errors, N = 6": no_errors,
    "errors 3.2× too small": small_errors,
    "isochron, errors 16× too small": isochron,
    "the same, robust": partial(isochron, robust=True),
    "curve, errors 5× too small": curve,
    "inverse-variance weights": inverse_variances,
    "survey weights 1–20": survey_weights,
    "half limits, with blank errors": blank_limits,
    "10 log-spaced x": leverage,
    "30 lognormal x": partial(leverage, lognormal=True),
    "noise grows 5× along x, N = 50": growing_noise,
    "10 log-spaced x, noise ∝ √x": partial(leverage, power=0.5),
    "30 lognormal x, noise ∝ √x": partial(leverage, lognormal=True, power=0.5),
    "10 clusters of 6": clusters,
    "10 clusters of 2 to 15": partial(clusters, sizes=(2, 2, 3, 4, 4, 5, 6, 8, 11, 15)),
    "strata of two rows": strata,
    "xerr = sd of true x, N = 200": noisy_x,
    "scatter 0.5 × yerr": partial(line_with_scatter, scatter=0.5, xerr=0),
    "scatter 1 × yerr": partial(line_with_scatter, scatter=1.0, xerr=0),
}


def percent(shares, ok):
    value = 100 * np.mean(shares[ok])
    return f"{value:.1f}" if 92 <= round(value, 1) <= 98 else f"*{value:.1f}*"


def covers(ends, truth, ok):
    return percent((ends[0] <= truth) & (truth <= ends[1]), ok)


def cells(setting, replicates):
    fit, units = setting.fit, setting.units

    def both(intervals):
        return " ".join(covers(intervals[name], 1, fit.ok) for name in fit.names[1::-1])

    found = {}
    for method in ("default", "hessian", "sandwich"):
        if method not in setting.unsuited:
            clusters = units.get("clusters")
            found[method] = both(
                fit.interval(method=None if method == "default" else method, clusters=clusters)
            )
    for method in BOOTSTRAPS:
        if method not in setting.unsuited:
            boot = fit.bootstrap(replicates, method=method, **units)
            found[method] = both(boot.interval(method="expanded"))
            for kind in TEXTBOOK * (method == "pairs"):
                found[kind] = both(boot.interval(method=kind))
    if setting.scatter is not None:
        found["scatter"] = covers(fit.interval()["scatter"], setting.scatter, fit.ok)
        low, high = stats.norm.cdf(fit.band(5, kind="prediction"), 6, setting.scatter)
        found["new point"] = percent(high - low, fit.ok)
    return found


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("settings", nargs="*", metavar="SETTING", help="part of a row's name")
    parser.add_argument("--sets", type=int, default=2000)
    parser.add_argument("--replicates", type=int, default=500)
    arguments = parser.parse_args()
    columns = ["default", "hessian", "sandwich", *BOOTSTRAPS, *TEXTBOOK, "scatter", "new point"]
    print("| " + " | ".join(["setting", *columns]) + " |\n" + "|---" * (len(columns) + 1) + "|")
    for seed, (name, make) in enumerate(SETTINGS.items()):
        if any(part in name for part in arguments.settings or [""]):
            found = cells(make(np.random.default_rng(seed), arguments.sets), arguments.replicates)
            print(
                "| " + " | ".join([name, *(found.get(c, "") for c in columns)]) + " |", flush=True
            )
