"""The baselines, each written as a careful user of that library would."""

import os
import warnings
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import optimistix as optx
from scipy import optimize

with warnings.catch_warnings():
    warnings.simplefilter("ignore", DeprecationWarning)
    import jaxopt

#: Rows × replicates in a peer's chunk on a CPU; the quicker of these is the one reported.
CHUNK_POINTS = (10_000, 60_000)
CORES = len(os.sched_getaffinity(0))


def on_every_core(work, items):
    """A thread for each core, as bootfit has; each waits for its own chunk."""
    with ThreadPoolExecutor(CORES) as pool:
        return list(pool.map(lambda item: jax.device_get(work(item)), items))


def orthogonal_terms(p, rows, xp=jnp):
    (a, b, scatter), (x, y, vx, vy) = p, rows
    variance = scatter**2 + vy + b**2 * vx
    return xp.log(variance / (1 + b**2)) + (y - a - b * x) ** 2 / variance


def scipy_line(rows):
    """L-BFGS-B with finite differences, from slope 1, intercept 0 and scatter 1."""
    bounds = [(None, None), (None, None), (0, None)]
    return optimize.minimize(
        lambda p: orthogonal_terms(p, rows, np).sum() / 2,
        (0, 1, 1),
        method="L-BFGS-B",
        bounds=bounds,
    ).x


def loop(fit, rows, indices):
    return np.array([fit(rows[:, chosen]) for chosen in indices])


def quadratic_design(x, y):
    return np.stack([np.ones_like(x), x, y, x**2, x * y, y**2], 1)


def leastsq_surface(rows):
    x, y, z, error = rows

    def residuals(c):
        return (c[0] + c[1] * x + c[2] * y + c[3] * x**2 + c[4] * x * y + c[5] * y**2 - z) / error

    return optimize.leastsq(residuals, np.zeros(6))[0]


def lstsq_surface(weighted):
    """``weighted`` holds the design's columns and z, all over the errors."""
    return np.linalg.lstsq(weighted[:-1].T, weighted[-1])[0]


class Optimistix:
    """BFGS on Σ counts × terms(p, rows), warm-started, compiled, batched and chunked."""

    def __init__(self, terms, rows, start, chunk_points):
        self.rows, self.n = jax.device_put(rows), rows.shape[1]
        self.chunk = max(chunk_points // self.n, 1)

        def solve(picks, rows):
            counts = jnp.zeros(self.n).at[picks].add(1)
            solver = optx.BFGS(rtol=1e-4, atol=1e-4)
            return optx.minimise(
                lambda p, _: jnp.mean(counts * terms(p, rows)),
                solver,
                jnp.asarray(start),
                throw=False,
            ).value

        def drawn(key, rows):
            return self.given(
                jax.random.randint(key, (self.chunk, self.n), 0, self.n, jnp.int32), rows
            )

        self.given, self.drawn = jax.jit(jax.vmap(solve, (0, None))), jax.jit(drawn)

    def replicates(self, chunks):
        keys = list(jax.random.split(jax.random.key(0), chunks))
        return np.concatenate(on_every_core(lambda key: self.drawn(key, self.rows), keys))

    def refit(self, indices):
        return np.asarray(self.given(indices, self.rows))


def levenberg_marquardt(model, x, start, error, chunk=1000):
    """jaxopt's solver over many data sets, with the covariance of each."""

    def residuals(p, y):
        return (model(x, *p) - y) / error

    solver = jaxopt.LevenbergMarquardt(
        residuals,
        tol=1e-5,
        materialize_jac=True,
        solver="cholesky",
        implicit_diff=False,
        unroll=False,
    )

    @jax.jit
    @jax.vmap
    def solve(y):
        p = solver.run(jnp.asarray(start), y).params
        slopes = jax.jacfwd(residuals)(p, y)
        return p, jnp.linalg.inv(slopes.T @ slopes)

    def run(sets):
        parts = on_every_core(solve, [sets[k : k + chunk] for k in range(0, len(sets), chunk)])
        return [np.concatenate(column) for column in zip(*parts, strict=True)]

    return run
