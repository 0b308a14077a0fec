"""Simulated data whose errors, true x or selection break the usual assumptions.

Each case takes a generator and the shape (sets, N), and returns a function that fits with any
options, and the true values of the two parameters that are judged.
"""

from functools import partial

import jax.numpy as jnp
import numpy as np

import bootfit

LINE = {"slope": 1.0, "intercept": 1.0}


def uniform(rng, shape):
    return rng.uniform(2, 32, shape)


def skewed(rng, shape):
    return 8.34 + rng.exponential(8.66, shape)


def bimodal(rng, shape):
    return rng.normal(rng.choice([9.0, 25.0], shape), 3)


def unrelated(low, high):
    return lambda rng, x: rng.uniform(low, high, x.shape)


def fifth(rng, x):
    return 0.2 * abs(x)


def noisy_fifth(rng, x):
    # The same factors must serve the true and the observed x.
    factors = np.random.default_rng(x.shape).lognormal(0, 0.4, x.shape)
    return np.minimum(0.2 * factors, 0.3) * abs(x)


def v_shape(rng, x):
    return 0.5 + 0.3 * abs(x - 17)


def line(rng, shape, dx=unrelated(0.5, 1.5), true_x=uniform, observed=False, scatter=2, outliers=0):  # noqa: B008
    """y = 1 + x. With ``observed``, the errors that are given come from the observed x."""
    x, dy = true_x(rng, shape), rng.uniform(0.5, 1.5, shape)
    errors = dx(rng, x)
    y = rng.normal(1 + x, np.hypot(scatter, dy))
    y += 30 * rng.normal(size=shape) * (rng.uniform(size=shape) < outliers)
    x = rng.normal(x, errors)
    return partial(bootfit.fit_line, x, y, dx(rng, x) if observed else errors, dy), LINE


def log_flux(rng, shape):
    x = rng.uniform(0, 1.5, shape)
    dx, dy = 0.2 * 10**-x, rng.uniform(0.025, 0.075, shape)
    y = rng.normal(1 + x, np.hypot(0.15, dy))
    return partial(bootfit.fit_line, rng.normal(x, dx), y, dx, dy), LINE


def tenth_of_y(rng, shape):
    x, dx = uniform(rng, shape), rng.uniform(0.5, 1.5, shape)
    y = rng.normal(1 + x, 0.5) * rng.normal(1, 0.1, shape)
    return partial(bootfit.fit_line, rng.normal(x, dx), y, dx, 0.1 * abs(y)), LINE


def robust(rng, shape, **how):
    fit, truth = line(rng, shape, unrelated(2, 6), skewed, **how)
    return partial(fit, robust=True), truth


def limits(rng, shape, true_x, share):
    """This share of the rows lie below a detection threshold."""
    fit, truth = line(rng, shape, unrelated(3, 5), true_x)
    x, y, dx, dy = fit.args
    floor = np.quantile(y, share)
    return partial(bootfit.fit_line, x, np.maximum(y, floor), dx, dy, upper=y < floor), truth


def truncated(rng, shape, xerr):
    """Only the rows with y above 15 are kept; the scatter is 5."""
    x = uniform(rng, (shape[0], 4 * shape[1]))
    y = rng.normal(1 + x, np.hypot(5, 1))
    kept = np.argsort(y < 15, 1, kind="stable")[:, : shape[1]]
    x, y = (np.take_along_axis(values, kept, 1) for values in (x, y))
    errors = {"xerr": xerr or None, "yerr": 1.0, "truncated": (15, None)}
    return partial(bootfit.fit_line, rng.normal(x, xerr), y, **errors), LINE


def deming(rng, shape):
    x = np.exp(rng.uniform(np.log(5), np.log(200), shape))
    seen = x * rng.normal(1, 0.1, shape), (1 + x) * rng.normal(1, 0.1, shape)
    errors = bootfit.relative(0.1)
    return partial(bootfit.fit_line, *seen, errors, errors, scatter=False), LINE


def correlated(rng, shape, xerr=0.0):
    """Neighbours' errors have a correlation of 0.6, beside a scatter of 1."""
    x, lags = np.linspace(2, 32, shape[1]), np.arange(shape[1])
    ycov = 4 * 0.6 ** abs(lags - lags[:, None])
    y = rng.normal(1 + x, 1, shape) + rng.normal(size=shape) @ np.linalg.cholesky(ycov).T
    dx = xerr * rng.uniform(0.5, 1.5, shape[1])
    return partial(
        bootfit.fit_line, rng.normal(x, dx, shape), y, dx if xerr else None, ycov=ycov
    ), LINE


def straight(x, intercept, slope):
    return intercept + slope * x


def line_as_curve(rng, shape):
    (x, y, dx, dy), start = line(rng, shape, unrelated(2, 6))[0].args, {"intercept": 0, "slope": 2}
    return partial(bootfit.fit_curve, straight, x, y, start, xerr=dx, yerr=dy, scatter=True), LINE


def decay(x, amp, tau):
    return amp * jnp.exp(-x / tau)


def curve(rng, shape, errors):
    x = rng.uniform(0, 6, shape)
    y = 100 * np.exp(-x / 2)
    if errors == "x":
        x, y, given = rng.normal(x, 0.15), rng.normal(y, 2), {"xerr": 0.15, "yerr": 2.0}
    elif errors == "x and scatter":
        x, y = rng.normal(x, 0.15), rng.normal(y, np.hypot(2, 3))
        given = {"xerr": 0.15, "yerr": 2.0, "scatter": True}
    elif errors == "root":
        y = rng.poisson(y) * 1.0
        given = {"yerr": np.sqrt(np.maximum(y, 1))}
    else:
        y *= rng.normal(1, 0.1, shape)
        given = {"yerr": bootfit.relative(0.1) if errors == "relative" else 0.1 * abs(y)}
    return partial(bootfit.fit_curve, decay, x, y, [80, 3], **given), {"tau": 2.0, "amp": 100.0}


#: Those where the marginal likelihood is right too.
PLAIN = {
    "small x errors": line,
    "dx from 2 to 6": partial(line, dx=unrelated(2, 6)),
    "that, with skewed x": partial(line, dx=unrelated(2, 6), true_x=skewed),
    "no scatter": partial(line, scatter=0),
}
LINES = PLAIN | {
    "dx = 20% of true x": partial(line, dx=fifth),
    "that, times a lognormal": partial(line, dx=noisy_fifth),
    "dx = 20% of observed x": partial(line, dx=fifth, observed=True),
    "observed, times the lognormal": partial(line, dx=noisy_fifth, observed=True),
    "dx V-shaped in true x": partial(line, dx=v_shape),
    "dx V-shaped in observed x": partial(line, dx=v_shape, observed=True),
    "log flux, dx ∝ 1/flux": log_flux,
    "dy = 10% of observed y": tenth_of_y,
    "robust, skewed x": robust,
    "that, with 10% outliers": partial(robust, outliers=0.1),
    "60% limits, skewed x": partial(limits, true_x=skewed, share=0.6),
    "40% limits, bimodal x": partial(limits, true_x=bimodal, share=0.4),
}
CASES = LINES | {
    "relative errors on both axes": deming,
    "truncated": partial(truncated, xerr=0),
    "truncated, with x errors": partial(truncated, xerr=2),
    "correlated rows": correlated,
    "correlated rows, with x errors": partial(correlated, xerr=2),
    "a line through `fit_curve`": line_as_curve,
    "decay, x errors": partial(curve, errors="x"),
    "decay, x errors and scatter": partial(curve, errors="x and scatter"),
    "decay, `relative(0.1)`": partial(curve, errors="relative"),
    "decay, dy = 0.1 y": partial(curve, errors="tenth"),
    "decay, dy = √y": partial(curve, errors="root"),
}
