"""Data and timing that the benchmarks share."""

import time

import jax.numpy as jnp
import numpy as np

import bootfit

PEAK_X = np.linspace(-4, 4, 32)
PEAK_START = {"height": 4.0, "centre": 0.0, "width": 1.0, "base": 0.5}
PEAK_ERROR = 0.2


def line(n, seed=0):
    """x, y, xerr and yerr, with errors that differ from point to point."""
    rng = np.random.default_rng(seed)
    true_x, (dx, dy), noise = (
        rng.uniform(-15, 15, n),
        rng.uniform(0.5, 1.5, (2, n)),
        rng.normal(size=(3, n)),
    )
    return np.array([true_x + dx * noise[0], true_x + 2 * noise[1] + dy * noise[2], dx, dy])


def with_variances(columns):
    return np.array([*columns[:2], *columns[2:] ** 2])


def peak(x, height, centre, width, base, xp=jnp):
    return base + height * xp.exp(-0.5 * ((x - centre) / width) ** 2)


def peaks(count, seed=0):
    rng, sets = np.random.default_rng(seed), np.empty((count, len(PEAK_X)))
    for first in range(0, count, 50_000):
        part = sets[first : first + 50_000]
        truth = rng.uniform([3, -0.7, 0.7, 0], [7, 0.7, 1.3, 1], (len(part), 4)).T[..., None]
        part[:] = peak(PEAK_X, *truth, xp=np) + PEAK_ERROR * rng.normal(size=part.shape)
    return sets


class Spectrum:
    """Some Gaussian peaks side by side, with three parameters each."""

    error = 0.1

    def __init__(self, n_peaks, n_points, seed=0):
        rng = np.random.default_rng(seed)
        self.x = np.linspace(0, 10 * n_peaks, n_points)
        truth = rng.uniform([2, 4, 1], [5, 6, 2], (n_peaks, 3)) + np.outer(
            range(n_peaks), [0, 10, 0]
        )
        self.y = self.model(self.x, *truth.ravel(), xp=np) + self.error * rng.normal(size=n_points)
        self.start = (truth * [1.2, 1, 0.9] + [0, 0.2, 0]).ravel()

    @staticmethod
    def model(x, *p, xp=jnp):
        return sum(peak(x, *p[k : k + 3], 0, xp) for k in range(0, len(p), 3))

    def fit(self):
        return bootfit.fit_curve(self.model, self.x, self.y, self.start, yerr=self.error)


def values(named):
    return np.array(list(named.values()))


def once(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def warm(function, repeats=3):
    """The least time of a few calls, after one that may compile."""
    function()
    return min(once(function) for _ in range(repeats))


def disagreement(ours, theirs, errors):
    """The 90th percentile of the largest difference in a fit, in standard errors.

    Peers fail to converge now and then, so the maximum would describe them and not us.
    """
    return np.percentile(np.max(abs(np.atleast_2d(ours) - theirs) / errors, 1), 90)


def duration(seconds):
    unit, size = next((u, s) for u, s in (("s", 1), ("ms", 1e-3), ("µs", 0)) if seconds >= s)
    return f"{seconds / (size or 1e-6):.3g} {unit}"
