"""Time bootfit and its peers side by side, check that they agree, and print the ratios.

Usage: python benchmarks/speed.py [JOB ...] [--data FOLDER]

Times are for one replicate or fit, after compilation unless the row is a script or the command.
--data names a folder with the published tables that speed_tables.py lists.
"""

import argparse
import warnings
from functools import partial

import jax
import jax.numpy as jnp
import limit
import numpy as np
import peers
import speed_features
import speed_processes
import speed_tables
import workloads
from races import HEADER, Race, report
from scipy import optimize, sparse
from workloads import disagreement, line, once, values, warm, with_variances

import bootfit
from bootfit import core, models


def lines():
    for n, replicates in {30: 200_000, 100: 200_000, 10_000: 4000, 10**6: 40}.items():
        columns = line(n)
        rows, fit = with_variances(columns), bootfit.fit_line(*columns, likelihood="orthogonal")
        race = Race(f"line bootstrap, orthogonal, N = {n:,}", fit, replicates)
        race.against_optimistix(peers.orthogonal_terms, rows)
        if n in (100, 10_000):
            count = 200 if n < 1000 else 100
            race.against_loop("SciPy loop", peers.scipy_line, rows, count)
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
                disagreement(ours, by_hand, race.errors),
            )
            default = Race(
                f"line bootstrap, default likelihood, N = {n:,}",
                bootfit.fit_line(*columns),
                replicates,
            )
            report(default.job, default.time, "our orthogonal", race.time)


def surfaces():
    rng = np.random.default_rng(4)
    (x, y), error = rng.uniform(-2, 2, (2, 1000)), rng.uniform(0.5, 1.5, 1000)
    z = 10 - x**2 - 2 * y**2 + x + error * rng.normal(size=1000)
    race = Race(
        "quadratic surface bootstrap, N = 1,000", bootfit.fit_surface(x, y, z, 2, error), 50_000
    )
    race.against_loop("`leastsq` loop", peers.leastsq_surface, np.array([x, y, z, error]), 1000)
    weighted = np.array([*peers.quadratic_design(x, y).T, z]) / error
    race.against_loop("`lstsq` loop", peers.lstsq_surface, weighted, 2000)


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

    report(job, ours, "`curve_fit` loop", once(loop) / 2000, disagreement(params, loop(), errors))
    peer = partial(
        peers.levenberg_marquardt(workloads.peak, x, values(start), error), sets[:50_000]
    )
    report(
        job,
        ours,
        "jaxopt LM",
        warm(peer, 2) / 50_000,
        disagreement(params, peer()[0][:2000], errors),
    )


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
    for label, options in (
        ("sparse `least_squares`", {"jac_sparsity": jacobian(start) != 0}),
        ("the same with its Jacobian by hand", {"jac": jacobian}),
    ):
        peer = partial(optimize.least_squares, residuals, start, **options)
        apart = disagreement(params, peer().x, errors)
        job = "a decay time shared by 1,000 groups of 50, with errors"
        report(job, ours, label, warm(peer), apart)


def core_bootstrap():
    columns, n = line(100), 20_000
    data = core.Data(*columns)
    for likelihood in ("conditional", "marginal"):
        model = models.Line(likelihood=likelihood)
        run = partial(core.bootstrap, jax.random.key(0), model, data, core.solve(model, data), n)
        ours = warm(lambda run=run: jax.block_until_ready(run())) / n
        theirs = Race("", bootfit.fit_line(*columns, likelihood=likelihood), n).time
        job = f"`core.bootstrap` of a line, {likelihood}, N = 100"
        report(job, ours, "our `fit.bootstrap`", theirs)


def single_fits():
    columns = line(100)
    theirs = warm(partial(peers.scipy_line, with_variances(columns)), 30)
    for likelihood in ("orthogonal", "marginal"):
        ours = warm(partial(bootfit.fit_line, *columns, likelihood=likelihood), 30)
        report(f"one fit with errors, {likelihood}, N = 100", ours, "one `minimize`", theirs)

    def finished(function, columns):
        return function(columns).block_until_ready()

    def slope(columns):
        return core.solve(models.Line(), core.Data(*columns)).params["slope"]

    for n in (100, 10_000):
        fit, gradient = (
            warm(partial(finished, jax.jit(f), line(n)), 20) for f in (slope, jax.grad(slope))
        )
        report(f"gradient through `core.solve`, N = {n:,}", gradient, "that fit alone", fit)


def wide_models():
    spectrum = workloads.Spectrum(10, 600)
    race = Race("bootstrap of ten peaks, 30 parameters, N = 600", spectrum.fit(), 1000)

    def refit(rows):
        return optimize.curve_fit(partial(spectrum.model, xp=np), *rows, race.start)[0]

    race.against_loop(
        "warm-started `curve_fit` loop", refit, np.array([spectrum.x, spectrum.y]), 30
    )
    spectrum = workloads.Spectrum(33, 2000)
    fitting = warm(spectrum.fit)
    printing = min(once(spectrum.fit().summary) for _ in range(3))
    report("printing a fit of 99 parameters, N = 2,000", printing, "that fit", fitting)


def image_peak():
    x = np.arange(4096.0)
    z = np.random.default_rng(0).normal(-((x - 2000) ** 2 + (x[:, None] - 1500) ** 2) / 1e5)
    run = partial(bootfit.fit_surface, x, x[:, None], z)
    report("`peak()` of a 4,096² image", warm(run().peak, 1), "that fit", once(run))


JOBS = {
    job.__name__: job
    for job in (
        lines,
        speed_features.other_lines,
        speed_features.curves,
        speed_features.joint,
        surfaces,
        peaks,
        wide_models,
        shared_decay,
        core_bootstrap,
        single_fits,
        image_peak,
        speed_processes.fresh_processes,
        speed_processes.groups,
        speed_processes.wide_memory,
        speed_processes.reading,
    )
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=", ".join([*JOBS, "tables"]))
    parser.add_argument("--data")
    arguments = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    warnings.simplefilter("ignore", bootfit.FitWarning)
    print(HEADER)
    for name in arguments.jobs or [*JOBS, *["tables"] * bool(arguments.data)]:
        if name == "tables":
            speed_tables.real_bootstraps(arguments.data)
            speed_tables.real_fits(arguments.data)
        else:
            JOBS[name]()
