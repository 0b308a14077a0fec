"""Time bootfit and its peers side by side, check that they agree, and print the ratios.

Usage: python benchmarks/speed.py [JOB ...] [--data FOLDER]

Times are for one replicate or fit, after compilation unless the row says otherwise. --data names
a folder with btfr_sparc.csv and pearson_york.csv, for the comparison with hyperfit and odrpack.
"""

import argparse
import contextlib
import io
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import limit
import numpy as np
import peers
import workloads
from jax.scipy.stats import norm
from scipy import optimize, sparse
from workloads import disagreement, duration, line, once, values, warm, with_variances

import bootfit
from bootfit import core, models

#: The peers' own tolerances are looser than ours.
AGREEMENT = 0.02


def report(job, ours, peer, theirs, target=None, apart=None):
    assert apart is None or apart < AGREEMENT, f"{job}: {peer} differs by {apart} standard errors"
    ratio = theirs / ours
    goal = "" if target is None else f"{target:,.3g}×" if target < 1000 else f"{target:,}×"
    verdict = "" if target is None else "met" if ratio >= target else "**missed**"
    shown = f"{ratio:,.0f}×" if ratio >= 100 else f"{ratio:.3g}×"
    cells = job, duration(ours), peer, duration(theirs), shown, goal, verdict
    print("| " + " | ".join([*cells, "" if apart is None else f"{apart:.0e}"]) + " |", flush=True)


class Race:
    """One fit's bootstrap, timed once and set against any number of peers."""

    def __init__(self, job, fit, replicates):
        self.job, self.fit, self.errors = job, fit, values(fit.stderr)
        self.time = warm(lambda: fit.bootstrap(replicates)) / replicates

    def resamples(self, count):
        indices = np.random.default_rng(1).integers(0, self.fit.n, (count, self.fit.n))
        return indices, values(self.fit.bootstrap(indices=indices).samples).T

    def against_loop(self, peer, refit, rows, count, target):
        indices, ours = self.resamples(count)
        apart = disagreement(ours, peers.loop(refit, rows, indices), self.errors)
        draw = partial(np.random.default_rng(2).integers, 0, self.fit.n, indices.shape)
        theirs = once(lambda: peers.loop(refit, rows, draw())) / count
        report(self.job, self.time, peer, theirs, target, apart)

    def against_optimistix(self, terms, rows, target, nuisances=()):
        theirs, start = np.inf, [*values(self.fit.params), *nuisances]
        for points in peers.CHUNK_POINTS:
            peer = peers.Optimistix(terms, rows, start, points)
            chunks = max(200_000 // (peer.chunk * peer.n), 2)
            theirs = min(theirs, warm(partial(peer.replicates, chunks), 2) / (chunks * peer.chunk))
        indices, ours = self.resamples(min(peer.chunk, 100))
        # The sign of a scatter is immaterial.
        apart = disagreement(abs(ours), abs(peer.refit(indices)[:, : ours.shape[1]]), self.errors)
        report(self.job, self.time, "optimistix", theirs, target, apart)


def lines():
    plan = {
        30: (100_000, None, 2),
        100: (100_000, 1000, 5),
        10_000: (4000, 150, 10),
        10**6: (40, None, 2),
    }
    for n, (replicates, over_scipy, over_optimistix) in plan.items():
        columns = line(n)
        rows, fit = with_variances(columns), bootfit.fit_line(*columns, likelihood="orthogonal")
        race = Race(f"line bootstrap, orthogonal, N = {n:,}", fit, replicates)
        race.against_optimistix(peers.orthogonal_terms, rows, over_optimistix)
        if over_scipy:
            count = 200 if n < 1000 else 100
            race.against_loop("SciPy loop", peers.scipy_line, rows, count, over_scipy)
            start, (indices, ours) = values(fit.params), race.resamples(20)
            by_hand = [
                limit.newton(rows, 1.0 * np.bincount(i, minlength=n), start) for i in indices
            ]
            theirs = warm(partial(limit.bootstrap, rows, start, replicates)) / replicates
            report(
                race.job,
                race.time,
                "hand-derived numba",
                theirs,
                0.5,
                disagreement(ours, by_hand, race.errors),
            )
            default = Race(
                f"line bootstrap, default likelihood, N = {n:,}",
                bootfit.fit_line(*columns),
                replicates,
            )
            report(default.job, default.time, "our orthogonal", race.time, 0.5)


def other_models():
    x, y, dx, dy = columns = line(100)
    rng = np.random.default_rng(3)
    u, limits = rng.normal(0, 5, 100), rng.uniform(size=100) < 0.15

    def marginal(p, rows, y_terms):
        (a, b, scatter, mu, w), (x, y, vx, vy, *rest) = p, rows
        total = w**2 + vx
        variance = scatter**2 + vy + b**2 * w**2 * vx / total
        z = (y - a - b * (mu + w**2 / total * (x - mu))) / jnp.sqrt(variance)
        return jnp.log(total) + (x - mu) ** 2 / total + y_terms(z, jnp.log(variance), *rest)

    def censored(z, log_variance, is_limit):
        return jnp.where(is_limit, -2 * norm.logcdf(z), log_variance + z**2)

    def student(z, log_variance):
        return log_variance + 5 * jnp.log1p(z**2 / 4)

    def plane(p, rows):
        (a, b, c, scatter), (x, y, vx, vy, u) = p, rows
        variance = scatter**2 + vy + (b**2 + c**2) * vx
        return jnp.log(variance / (1 + b**2 + c**2)) + (y - a - b * x - c * u) ** 2 / variance

    rows, population = with_variances(columns), (x.mean(), x.std())
    fit = bootfit.fit_plane([x, u], y + u, [dx, dx], dy, likelihood="orthogonal")
    Race("plane bootstrap, N = 100", fit, 50_000).against_optimistix(
        plane, np.array([x, y + u, *rows[2:], u]), 2
    )
    race = Race(
        "line with limits, bootstrap, N = 100",
        bootfit.fit_line(*columns, upper=limits, likelihood="marginal"),
        20_000,
    )
    race.against_optimistix(
        partial(marginal, y_terms=censored), np.array([*rows, limits]), 2, population
    )
    race = Race(
        "robust line bootstrap, N = 100",
        bootfit.fit_line(*columns, robust=True, likelihood="marginal"),
        20_000,
    )
    race.against_optimistix(partial(marginal, y_terms=student), rows, 2, population)
    curve = np.array([x, workloads.peak(x, 20, 1, 4, 2, np) + dy * rng.normal(size=100), dy])
    fit = bootfit.fit_curve(workloads.peak, *curve[:2], [15, 0, 3, 0], yerr=dy)
    Race("curve bootstrap, N = 100", fit, 50_000).against_optimistix(
        lambda p, r: ((r[1] - workloads.peak(r[0], *p)) / r[2]) ** 2, curve, 2
    )


def surfaces():
    rng = np.random.default_rng(4)
    (x, y), error = rng.uniform(-2, 2, (2, 1000)), rng.uniform(0.5, 1.5, 1000)
    z = 10 - x**2 - 2 * y**2 + x + error * rng.normal(size=1000)
    race = Race(
        "quadratic surface bootstrap, N = 1,000", bootfit.fit_surface(x, y, z, 2, error), 50_000
    )
    race.against_loop("`leastsq` loop", peers.leastsq_surface, np.array([x, y, z, error]), 1000, 50)
    weighted = np.array([*peers.quadratic_design(x, y).T, z]) / error
    race.against_loop("`lstsq` loop", peers.lstsq_surface, weighted, 2000, 15)


def peaks():
    sets, job = workloads.peaks(200_000), "200,000 32-point peaks, with errors"
    x, start, error = workloads.PEAK_X, workloads.PEAK_START, workloads.PEAK_ERROR
    run = partial(bootfit.fit_curve, workloads.peak, x, sets, start, yerr=error)
    ours, fit = warm(run) / len(sets), run()
    params, errors = values(fit.params).T[:2000], values(fit.stderr).T[:2000]

    def loop():
        options = {"p0": values(start), "sigma": np.full(32, error), "absolute_sigma": True}
        return [
            optimize.curve_fit(partial(workloads.peak, xp=np), x, y, **options)[0]
            for y in sets[:2000]
        ]

    report(
        job, ours, "`curve_fit` loop", once(loop) / 2000, 150, disagreement(params, loop(), errors)
    )
    peer = partial(
        peers.levenberg_marquardt(workloads.peak, x, values(start), error), sets[:50_000]
    )
    report(
        job,
        ours,
        "jaxopt LM",
        warm(peer, 2) / 50_000,
        2,
        disagreement(params, peer()[0][:2000], errors),
    )


def groups():
    sizes = np.random.default_rng(5).lognormal(np.log(50), 0.8, 500).clip(10, 500).astype(int)
    labels, columns = np.repeat(np.arange(500), sizes), line(sizes.sum(), 5)
    jax.clear_caches()
    run = partial(bootfit.fit_line, *columns, by=labels, likelihood="orthogonal")
    ours, fit = once(lambda: run().bootstrap(1000)) / 500_000, run()
    rows, found = with_variances(columns), []
    theirs = (
        once(lambda: found.extend(peers.scipy_line(rows[:, labels == g]) for g in range(500))) / 500
    )
    apart = disagreement(values(fit.params).T, found, values(fit.stderr).T)
    job = "500 groups of 10 to 500 points × 1,000 replicates"
    report(job + ", with compilation", ours, "SciPy loop", theirs, 300, apart)
    report(job, once(lambda: run().bootstrap(1000)) / 500_000, "SciPy loop", theirs)


def shared_decay():
    rng, count = np.random.default_rng(6), 1000
    t = rng.uniform(0, 5, (count, 50))
    y = rng.normal(rng.uniform(1, 5, (count, 1)) * np.exp(-t / 1.5), 0.1)

    def decay(x, amp, tau):
        return amp * jnp.exp(-x / tau)

    def residuals(p):
        return ((p[:-1, None] * np.exp(-t / p[-1]) - y) / 0.1).ravel()

    columns = np.c_[np.repeat(np.arange(count), 50), np.full(t.size, count)].ravel()

    def jacobian(p):
        by_amp = np.exp(-t / p[-1]) / 0.1
        entries = np.stack([by_amp, by_amp * p[:-1, None] * t / p[-1] ** 2], -1).ravel()
        return sparse.csr_array((entries, columns, 2 * np.arange(t.size + 1)))

    run = partial(bootfit.fit_curve, decay, t, y, [1, 1], yerr=0.1, shared=["tau"])
    ours, fit, start = warm(run), run(), np.ones(count + 1)
    params, errors = (np.r_[found["amp"], found["tau"][0]] for found in (fit.params, fit.stderr))
    for label, options, target in (
        ("sparse `least_squares`", {"jac_sparsity": jacobian(start) != 0}, 5),
        ("the same with its Jacobian by hand", {"jac": jacobian}, 2),
    ):
        peer = partial(optimize.least_squares, residuals, start, **options)
        apart = disagreement(params, peer().x, errors)
        job = "a decay time shared by 1,000 groups of 50, with errors"
        report(job, ours, label, warm(peer), target, apart)


def core_bootstrap():
    columns, model, n = line(100), models.Line(), 20_000
    data = core.Data(*columns)
    run = partial(core.bootstrap, jax.random.key(0), model, data, core.solve(model, data), n)
    ours = warm(lambda: run().status.block_until_ready()) / n
    theirs = Race("", bootfit.fit_line(*columns), n).time
    report("`core.bootstrap` of a line, N = 100", ours, "our `fit.bootstrap`", theirs, 1 / 1.5)


def single_fits():
    columns = line(100)
    theirs = warm(partial(peers.scipy_line, with_variances(columns)), 30)
    for likelihood in ("orthogonal", "marginal"):
        ours = warm(partial(bootfit.fit_line, *columns, likelihood=likelihood), 30)
        report(f"one fit with errors, {likelihood}, N = 100", ours, "one `minimize`", theirs, 1)

    def finished(function, columns):
        return function(columns).block_until_ready()

    def slope(columns):
        return core.solve(models.Line(), core.Data(*columns)).params["slope"]

    for n in (100, 10_000):
        fit, gradient = (
            warm(partial(finished, jax.jit(f), line(n)), 20) for f in (slope, jax.grad(slope))
        )
        report(f"gradient through `core.solve`, N = {n:,}", gradient, "that fit alone", fit, 0.5)


OUR_SCRIPT = """
import numpy as np, bootfit
columns = np.loadtxt("line.csv", delimiter=",", skiprows=1).T
print(bootfit.fit_line(*columns, likelihood="orthogonal").bootstrap(1000).stderr)
"""
SCIPY_SCRIPT = """
import numpy as np
from scipy.optimize import minimize
def cost(p, x, y, dx, dy):
    v = p[2] ** 2 + dy**2 + p[0] ** 2 * dx**2
    return np.sum(np.log(v / (1 + p[0] ** 2)) + (y - p[1] - p[0] * x) ** 2 / v) / 2
columns = np.loadtxt("line.csv", delimiter=",", skiprows=1).T
bounds = [(None, None), (None, None), (0, None)]
fits = [minimize(cost, (1, 0, 1), tuple(columns[:, i]), "L-BFGS-B", bounds=bounds).x
        for i in np.random.default_rng(0).integers(0, 100, (1000, 100))]
print(np.std(fits, 0))
"""
COMMAND = """-m bootfit line line.csv --x x --y y --xerr dx --yerr dy
--likelihood orthogonal --bootstrap 1000"""


def fresh_processes():
    with tempfile.TemporaryDirectory() as folder:
        np.savetxt(
            Path(folder, "line.csv"), line(100).T, delimiter=",", header="x,y,dx,dy", comments=""
        )
        options = {
            "cwd": folder,
            "env": os.environ | {"XDG_CACHE_HOME": folder},
            "capture_output": True,
            "check": True,
        }
        theirs, script, command = (
            warm(partial(subprocess.run, [sys.executable, *words], **options), 2)
            for words in (["-c", SCIPY_SCRIPT], ["-c", OUR_SCRIPT], COMMAND.split())
        )
    report("fresh process: import, fit, 1,000 replicates", script, "SciPy script", theirs, 1)
    report("the same through the command, second run", command, "SciPy script", theirs, 1 / 0.6)


def reading():
    import pandas as pd

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "large.csv")
        np.savetxt(path, line(10**6).T, "%.8g", ",", header="x,y,dx,dy", comments="")
        ours, theirs = (warm(partial(read, path)) for read in (bootfit.read_table, pd.read_csv))
    report("reading a CSV of 1,000,000 rows", ours, "`pandas.read_csv`", theirs, 0.5)


def real_tables(folder):
    import odrpack
    from hyperfit.linfit import LinFit

    def hyperfit(x, y, dx, dy):
        cov = np.array([[dx**2, 0 * x], [0 * x, dy**2]])
        with contextlib.redirect_stdout(io.StringIO()):
            (slope, intercept), scatter, _ = LinFit(np.array([x, y]), cov).optimize(
                ((0, 10), (-10, 10), (1e-5, 5))
            )
        return [intercept, slope, scatter]

    def odr(x, y, dx, dy):
        return odrpack.odr_fit(
            lambda x, p: p[0] + p[1] * x, x, y, [1.0, 1.0], weight_x=dx**-2, weight_y=dy**-2
        ).beta

    for name, likelihood, label, peer in (
        ("btfr_sparc", "orthogonal", "hyperfit", hyperfit),
        ("pearson_york", "york", "odrpack", odr),
    ):
        table = bootfit.read_table(Path(folder, f"{name}.csv"))
        columns = np.array([table[column] for column in ("x", "y", "x_err", "y_err")])
        run, theirs = (
            partial(bootfit.fit_line, *columns, likelihood=likelihood),
            warm(partial(peer, *columns)),
        )
        fit, answer = run(), peer(*columns)
        apart = disagreement(values(fit.params)[:2], answer[:2], values(fit.stderr)[:2])
        report(f"one fit of `{name}`", warm(run, 10), label, theirs, None, apart)
        report(f"bootstrap of `{name}`", Race("", fit, 20_000).time, label + ", one fit", theirs)


JOBS = {
    job.__name__: job
    for job in (
        lines,
        other_models,
        surfaces,
        peaks,
        shared_decay,
        core_bootstrap,
        single_fits,
        groups,
        fresh_processes,
        reading,
    )
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=", ".join(JOBS))
    parser.add_argument("--data")
    arguments = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    print("| job | bootfit | peer | its time | ratio | target | | apart |\n" + "|---" * 8 + "|")
    for name in arguments.jobs or JOBS:
        JOBS[name]()
    if arguments.data:
        real_tables(arguments.data)
