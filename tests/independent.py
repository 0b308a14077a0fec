"""Simulated data, and the likelihoods written out again in NumPy and SciPy to check against."""

import itertools
import re

import numpy as np
from scipy import optimize, stats

#: Five points that are small enough to work by hand.
X, Y = np.arange(5.0), np.array([1.0, 3, 4, 8, 9])


def simulate(n, seed=0, scatter=2.0, sets=(), errors=(0.5, 1.5)):
    """y = 1 + x ± scatter on −15 … 15, with log-uniform errors: x, y, xerr, yerr."""
    rng, shape = np.random.default_rng(seed), (*sets, n)
    true_x = rng.uniform(-15, 15, shape)
    dx, dy = np.exp(rng.uniform(*np.log(errors), (2, *shape)))
    noise = rng.normal(size=(3, *shape))
    return true_x + dx * noise[0], 1 + true_x + scatter * noise[1] + dy * noise[2], dx, dy


def line_deviance(params, x, y, dx, dy, likelihood, weights=1.0, limit=0, robust=False):
    """In (a, b, σ), and (μ, w) for the marginal likelihood; ``limit`` is +1 upper, −1 lower."""
    a, b, scatter, *population = params
    mean, variance, extra = a + b * x, scatter**2 + dy**2 + b**2 * dx**2, 0.0
    if likelihood == "marginal":
        mu, w = population
        total = w**2 + dx**2
        mean = a + b * (mu + w**2 / total * (x - mu))
        variance = scatter**2 + dy**2 + b**2 * w**2 * dx**2 / total
        extra = np.log(total) + (x - mu) ** 2 / total
    if likelihood == "orthogonal":
        extra = -np.log1p(b**2)
    z = (y - mean) / np.sqrt(variance)
    terms = (5 * np.log1p(z**2 / 4) if robust else z**2) + (likelihood != "york") * np.log(variance)
    if np.any(limit):
        tail = stats.t.logcdf(limit * z, 4) if robust else stats.norm.logcdf(limit * z)
        terms = np.where(limit == 0, terms, -2 * tail)
    return np.sum(weights * (terms + extra))


def minimise(function, starts, polish=True):
    """The best of BFGS from each start, finished by Nelder–Mead."""
    with np.errstate(all="ignore"):
        found = [optimize.minimize(function, s, method="BFGS", jac="3-point") for s in starts]
        best = min(found, key=lambda result: np.nan_to_num(result.fun, nan=np.inf))
        if polish:
            options = {"xatol": 1e-9, "fatol": 1e-13, "maxfev": 4000}
            best = optimize.minimize(function, best.x, method="Nelder-Mead", options=options)
    return best


def fit_line(x, y, dx, dy, likelihood, slopes=(1.0,), scatters=(0.1, 2.0), polish=True, **options):
    """(a, b, σ) and the deviance there."""
    population = [x.mean(), x.std()] if likelihood == "marginal" else []
    starts = [
        [y.mean() - slope * x.mean(), slope, scatter, *population]
        for slope, scatter in itertools.product(slopes, scatters)
    ]
    best = minimise(lambda p: line_deviance(p, x, y, dx, dy, likelihood, **options), starts, polish)
    return np.array([*best.x[:2], abs(best.x[2])]), best.fun


def values(named):
    return np.array(list(named.values()))


def read_nist(path):
    """The table of parameters (starts, certified value, its error) and the data, y first."""
    lines = path.read_text().splitlines()
    table = [
        [float(word) for word in line.replace("=", " ").split()[1:]]
        for line in lines
        if re.match(r"\s*[bB]\d+\s+=?\s*[-\d.]", line)
    ]
    first = max(i for i, line in enumerate(lines) if line.lstrip().startswith("Data:")) + 1
    return np.array(table), np.loadtxt(lines[first:], unpack=True)


def digits(found, certified):
    """The fewest correct digits among the values, out of NIST's 11."""
    return -np.log10(max(np.max(abs(found / certified - 1)), 1e-11))
