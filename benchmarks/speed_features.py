"""Bootstraps of other means and noises, against optimistix on the same objective."""

from functools import partial

import jax.numpy as jnp
import numpy as np
import workloads
from jax.scipy.stats import norm
from races import Race, quickest_optimistix, report
from workloads import line, peak, warm, with_variances

import bootfit


def censored(z, log_variance, is_limit):
    return jnp.where(is_limit, -2 * norm.logcdf(z), log_variance + z**2)


def student(z, log_variance):
    return log_variance + 5 * jnp.log1p(z**2 / 4)


def other_lines():
    x, y, dx, dy = columns = line(100)
    rng = np.random.default_rng(3)
    u, limits = rng.normal(0, 5, 100), rng.uniform(size=100) < 0.15

    def marginal(p, rows, y_terms):
        (a, b, scatter, mu, w), (x, y, vx, vy, *rest) = p, rows
        total = w**2 + vx
        variance = scatter**2 + vy + b**2 * w**2 * vx / total
        z = (y - a - b * (mu + w**2 / total * (x - mu))) / jnp.sqrt(variance)
        return jnp.log(total) + (x - mu) ** 2 / total + y_terms(z, jnp.log(variance), *rest)

    def plane(p, rows):
        (a, b, c, scatter), (x, y, vx, vy, u) = p, rows
        variance = scatter**2 + vy + (b**2 + c**2) * vx
        return jnp.log(variance / (1 + b**2 + c**2)) + (y - a - b * x - c * u) ** 2 / variance

    rows, population = with_variances(columns), (x.mean(), x.std())
    fit = bootfit.fit_plane([x, u], y + u, [dx, dx], dy, likelihood="orthogonal")
    Race("plane bootstrap, N = 100", fit, 50_000).against_optimistix(
        plane, np.array([x, y + u, *rows[2:], u])
    )
    race = Race(
        "line with limits, bootstrap, N = 100",
        bootfit.fit_line(*columns, upper=limits, likelihood="marginal"),
        20_000,
    )
    race.against_optimistix(
        partial(marginal, y_terms=censored), np.array([*rows, limits]), population
    )
    race = Race(
        "robust line bootstrap, N = 100",
        bootfit.fit_line(*columns, robust=True, likelihood="marginal"),
        20_000,
    )
    race.against_optimistix(partial(marginal, y_terms=student), rows, population)


def curves():
    rng = np.random.default_rng(3)
    x, dy = np.linspace(-15, 15, 100), rng.uniform(0.5, 1.5, 100)
    truth = peak(x, 20, 1, 4, 5, np)
    y, limits, weights = rng.normal(truth, dy), rng.uniform(size=100) < 0.15, rng.uniform(1, 4, 100)
    kernel = np.hanning(9) / 4

    def race(name, terms, *more, y=y, f=peak, start=(15, 0, 3, 4), **options):
        options = {"yerr": dy, "scale_errors": False} | options
        fit = bootfit.fit_curve(f, x, y, start, **options)
        rows = np.array([x, y, dy, *more])
        Race(f"{name}, N = 100", fit, 20_000).against_optimistix(terms, rows)

    def z(p, rows, f=peak):
        return (rows[1] - f(rows[0], *p)) / rows[2]

    def scattered(p, rows):
        variance = p[4] ** 2 + rows[2] ** 2
        return jnp.log(variance) + (rows[1] - peak(rows[0], *p[:4])) ** 2 / variance

    def counted(p, rows):
        mean = peak(rows[0], *p)
        return 2 * (mean - rows[1] * jnp.log(mean))

    def blurred(x, *p):
        return jnp.convolve(peak(x, *p), kernel, "same")

    def cubic(x, *p):
        return jnp.polyval(jnp.stack(p[::-1]), x)

    race("curve", lambda p, r: z(p, r) ** 2)
    race("robust curve", lambda p, r: student(z(p, r), 0), robust=True)
    race("curve with limits", lambda p, r: censored(z(p, r), 0, r[3]), limits, upper=limits)
    race("curve with a scatter", scattered, y=rng.normal(y, 1.5), scatter=True)
    race("Poisson curve", counted, y=rng.poisson(truth), yerr=None, noise="poisson")
    race("weighted curve", lambda p, r: r[3] * z(p, r) ** 2, weights, weights=weights)
    # The peer does not redraw a prior's centre, so this one is too wide for that to show.
    race(
        "curve with a prior",
        lambda p, r: z(p, r) ** 2 + ((p[2] - 4) / 30) ** 2 / 100,
        priors={"width": (4, 30)},
    )
    race(
        "array parameter",
        lambda p, r: z(p, r) ** 2,
        f=lambda x, p: peak(x, *p),
        start={"p": np.array([15.0, 0, 3, 4])},
    )
    race(
        "convolution",
        lambda p, r: z(p, r, blurred) ** 2,
        y=rng.normal(blurred(x, 20, 1, 4, 5), dy),
        f=blurred,
    )
    rows = np.array([x / 10, rng.normal(cubic(x / 10, 1, 2, 3, 1), dy), dy])
    fit = bootfit.fit_polynomial(*rows[:2], 3, dy, robust=True)
    Race("robust cubic, N = 100", fit, 20_000).against_optimistix(
        lambda p, r: student(z(p, r, cubic), 0), rows
    )


def joint():
    """A joint fit takes no given resamples, so only the estimates are compared."""
    rng, group = np.random.default_rng(7), np.repeat(np.arange(4), 25)
    t = rng.uniform(0, 5, 100)
    y = rng.normal((1 + group) * np.exp(-t / 1.5), 0.1)
    fit = bootfit.fit_curve("a*exp(-x/tau)", t, y, [1, 1], yerr=0.1, by=group, shared=["tau"])
    ours, errors = (np.r_[found["a"], found["tau"][0]] for found in (fit.params, fit.stderr))
    peer, theirs = quickest_optimistix(
        lambda p, r: ((r[1] - p[group] * jnp.exp(-r[0] / p[4])) / 0.1) ** 2, np.array([t, y]), ours
    )
    apart = workloads.disagreement(ours, peer.refit(np.arange(100)[None]), errors)
    time = warm(lambda: fit.bootstrap(10_000)) / 10_000
    report("4 groups of 25 that share a decay time", time, "optimistix", theirs, apart)
