"""How often a dense, independent search finds a better minimum than bootfit on hard sets.

Usage: python benchmarks/multistart.py [--sets 1000]

Errors differ 100-fold and N runs from 5 to 100. The rival is compiled with numba: it scans a grid
of slope × scatter (× width of x) with the linear parameters solved exactly, then runs a pattern
search from every local minimum of the grid.
"""

import argparse

import numba
import numpy as np
from scipy.ndimage import minimum_filter

import bootfit

SIZES = (5, 10, 20, 50, 100)
LIKELIHOODS = ("vertical", "orthogonal", "marginal", "york")
REPLICATES = 3
BEATEN_BY = 1e-3


@numba.njit(fastmath=True)
def deviance(point, x, y, vx, vy, kind):
    """At (angle, √σ, √w), minimised over the intercept and the mean of the true x."""
    b, s2, w2 = np.tan(point[0]), point[1] ** 4 * (kind != 3), point[2] ** 4
    total = s00 = s01 = s11 = t0 = t1 = 0.0
    for i in range(len(x)):
        if kind == 2:
            u = w2 + vx[i]
            pull = vx[i] / u
            v = s2 + vy[i] + b * b * w2 * pull
            r, c = y[i] - b * (1 - pull) * x[i], b * pull
            total += np.log(u * v) + r * r / v + x[i] * x[i] / u
            s01, s11, t1 = s01 + c / v, s11 + c * c / v + 1 / u, t1 + c * r / v + x[i] / u
        else:
            v, r = s2 + vy[i] + b * b * vx[i], y[i] - b * x[i]
            total += r * r / v + (np.log(v / (1 + b * b * (kind == 1))) if kind < 3 else 0.0)
        s00, t0 = s00 + 1 / v, t0 + r / v
    total -= t0 * t0 / s00
    return total - (t1 - s01 * t0 / s00) ** 2 / (s11 - s01 * s01 / s00) if kind == 2 else total


@numba.njit
def scan(points, *data):
    return np.array([deviance(point, *data) for point in points])


@numba.njit
def descend(point, *data):
    step, best = 0.03, deviance(point, *data)
    for _ in range(3000):
        before = best
        for axis in range(3):
            for sign in (-1, 1):
                trial = point.copy()
                trial[axis] += sign * step
                value = deviance(trial, *data)
                if value < best:
                    point, best = trial, value
        step *= 1.3 if best < before else 0.4
        if step < 1e-5:
            break
    return best


def dense_minimum(x, y, dx, dy, kind):
    scatters = [0.0] if kind == 3 else np.r_[0, np.geomspace(0.1, 40, 9)] ** 0.5
    widths = np.array([0.5, 2, 5, 9, 14]) ** 0.5 if kind == 2 else [0.0]
    grid = np.stack(np.meshgrid(np.linspace(-1.56, 1.56, 72), scatters, widths, indexing="ij"), -1)
    data = (x, y, dx**2, dy**2, kind)
    values = scan(grid.reshape(-1, 3), *data).reshape(grid.shape[:-1])
    return min(
        descend(start, *data) for start in grid[values == minimum_filter(values, 3, mode="nearest")]
    )


def simulate(rng, sets, n):
    true_x, (dx, dy) = rng.uniform(-15, 15, (sets, n)), 0.2 * 100 ** rng.uniform(size=(2, sets, n))
    slope, scatter = rng.choice([0, 0.3, 1, -3], (sets, 1)), rng.choice([0, 0.5, 2], (sets, 1))
    noise = rng.normal(size=(3, sets, n))
    return np.array(
        [true_x + dx * noise[0], slope * true_x + scatter * noise[1] + dy * noise[2], dx, dy]
    )


def main(sets):
    print(
        "| likelihood | N | fits | beaten | refused | replicates | beaten | refused |\n"
        + "|---" * 8
        + "|"
    )
    for kind, likelihood in enumerate(LIKELIHOODS):
        for n in SIZES:
            rng, count = np.random.default_rng(n), sets // len(SIZES)
            columns = simulate(rng, count, n)
            fit = bootfit.fit_line(*columns, likelihood=likelihood)
            beaten = sum(
                dense_minimum(*columns[:, k], kind) < fit.deviance[k] - BEATEN_BY
                for k in range(count)
            )

            indices = rng.integers(0, n, (REPLICATES, n))
            boot = fit.bootstrap(indices=indices)
            resamples = columns[:, :, indices]
            held = {name: np.nan_to_num(boot.samples[name]) for name in ("slope", "scatter")}
            reached = bootfit.fit_line(*resamples, likelihood=likelihood, fixed=held).deviance
            lost = sum(
                dense_minimum(*np.ascontiguousarray(resamples[:, k, r]), kind)
                < reached[k, r] - BEATEN_BY
                for k, r in np.argwhere(boot.ok)
            )
            cells = (
                likelihood,
                n,
                count,
                beaten,
                np.sum(~fit.ok),
                boot.ok.size,
                lost,
                np.sum(~boot.ok),
            )
            print("| " + " | ".join(map(str, cells)) + " |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", type=int, default=1000)
    main(parser.parse_args().sets)
