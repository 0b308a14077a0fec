"""Time the calls of the library, the core and the command, to find the slow ones.

Usage: python benchmarks/calls.py [JOB ...] [--data FOLDER]

Each call is timed twice: first with its compilation, and then on a new fit of the same data.
The job "command" needs --data, a folder with the published tables that COMMANDS names.
"""

import argparse
import io
import os
import tempfile
import warnings
from dataclasses import replace
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from speed_processes import python
from workloads import duration, once

import bootfit
from bootfit import core, models

rng = np.random.default_rng(11)


def line(*shape):
    true, errors = rng.normal(3, 2, shape), rng.uniform(0.2, 0.5, (2, *shape))
    return rng.normal(true, errors[0]), rng.normal(1 + 2 * true, np.hypot(errors[1], 0.4)), *errors


def lines(*shape, **options):
    columns = line(*shape)
    return lambda **more: bootfit.fit_line(*columns, **options, **more), [np.linspace(0, 5, 300)]


def decay(x, amp, tau, floor):
    return amp * jnp.exp(-x / tau) + floor


def curves(*shape, **options):
    x = np.sort(rng.uniform(0, 9, shape))
    y = rng.normal(9 * np.exp(-x / 2) + 1, 0.3)
    options = {"start": (7, 1, 0), "yerr": 0.3, **options}
    return lambda **more: bootfit.fit_curve(decay, x, y, **options, **more), [np.arange(300) / 40]


def plane(n, axes):
    x = rng.normal(size=(axes, n))
    y, x = rng.normal(x.sum(0), 0.5), rng.normal(x, 0.1)
    return lambda **more: bootfit.fit_plane(list(x), y, [0.1] * axes, 0.2, **more), list(x[:, :300])


def surface(n):
    x, y = rng.uniform(-2, 2, (2, n))
    z = rng.normal(5 - x**2 - y**2, 0.3)
    return lambda **more: bootfit.fit_surface(x, y, z, 4, 0.3, **more), [x[:300], y[:300]]


def logistic(n, size):
    x = rng.normal(size=(n, size))
    rows = {"x": x, "hit": 1.0 * (rng.logistic(size=n) < x.sum(1) / size)}

    def log_prob(p, row):
        score = row["x"] @ p["b"]
        return row["hit"] * score - jnp.logaddexp(0, score)

    return lambda **more: bootfit.fit_likelihood(log_prob, rows, {"b": np.zeros(size)}, **more), []


JOBS = {
    "line": lambda: lines(37),
    "long-line": lambda: lines(70_000),
    "lines": lambda: lines(300, 23),
    "curve": lambda: curves(5300),
    "curves": lambda: curves(900, 45),
    "shared": lambda: curves(170, 30, shared=["tau"]),
    "plane": lambda: plane(1500, 7),
    "surface": lambda: surface(30_000),
    "likelihood": lambda: logistic(9000, 24),
}


def drawn(plot):
    import matplotlib.pyplot as plt

    getattr(plot, "figure", plot).savefig(io.BytesIO(), format="png")
    plt.close("all")


def calls(make, at, folder):
    """Each call's name, and a function that makes it."""
    made = {}
    yield "fit", lambda: made.update(fit=make())
    fit, path = made["fit"], Path(folder, "saved.npz")
    first, clusters = fit.names[0], np.arange(np.max(fit.n)) // 3
    name, value = next(iter(fit.params.items()))
    yield "bootstrap", lambda: made.update(boot=fit.bootstrap(200 if fit.shape else 1000))
    yield "summary", fit.summary
    for method in ("wild", "residual", "parametric", "block"):
        yield f"bootstrap, {method}", lambda method=method: fit.bootstrap(200, method=method)
    yield "bootstrap, clusters", lambda: fit.bootstrap(200, clusters=clusters)
    for method in ("profile", "hessian", "sandwich"):
        yield f"interval, {method}", lambda method=method: fit.interval(0.9, method)
    yield "profile", lambda: fit.profile(first)
    yield "residuals", lambda: fit.residuals
    yield "invert", lambda: fit.invert(np.linspace(3, 6, 20), 0.3)
    yield "compare", lambda: str(bootfit.compare(make(fixed={name: np.mean(value)}), fit))
    yield "peak", lambda: fit.peak()
    for label, result in made.items():
        yield f"{label}.derive", lambda r=result: str(r.derive(lambda p: jnp.sum(p[name]) ** 2))
        yield f"{label}.band", lambda r=result: r.band(*at)
        yield f"{label}.predict_stderr", lambda r=result: r.predict_stderr(*at)
        yield f"{label}.table", result.table
        yield f"{label}.latex", result.latex
        yield f"{label}.json", lambda r=result: bootfit.reports.json(r)
        yield f"{label}.plot", lambda r=result: drawn(r.plot())
        yield f"{label}.save", lambda r=result: r.save(path)
        yield f"{label}.load", lambda: bootfit.load(path)
    yield "boot.interval, bca", lambda: made["boot"].interval(method="bca")


def core_calls():
    x, y, dx, dy = line(730)
    decaying = rng.normal(9 * np.exp(-x / 2) + 1, 0.3)
    for name, model, data in (
        ("line", models.Line(), core.Data(x, y, dx, dy)),
        ("curve", models.Curve(decay, {"amp": 7, "tau": 1, "floor": 0}), core.Data(x, decaying)),
        ("cubic", models.Polynomial(3), core.Data(x, y, yerr=dy)),
    ):

        def total(y, model=model, data=data):
            return sum(core.solve(model, replace(data, y=y)).params.values())

        yield f"{name}: solve", partial(core.solve, model, data)
        solved = model, data, core.solve(model, data)
        yield f"{name}: covariance", partial(core.covariance, *solved)
        yield f"{name}: bootstrap", partial(core.bootstrap, jax.random.key(0), *solved)
        yield f"{name}: gradient", partial(jax.jit(jax.grad(total)), data.y)
        yield f"{name}: 200 solves", partial(jax.jit(jax.vmap(total)), np.tile(data.y, (200, 1)))


COMMANDS = (
    "line planck_clusters.csv --x x --y y --xerr x_err --yerr y_err --bootstrap 5000",
    "plane mjb.csv --x x1 x2 --y y --xerr x1_err x2_err --yerr y_err --bootstrap 5000",
    "surface topo.csv --x x --y y --z z --degree 3 --peak --bootstrap 5000 --format json",
    "curve btfr_sparc.csv --model a+b*exp(x/c) --x x --y y --yerr y_err --scatter",
)


def commands(data, folder):
    for command in COMMANDS:
        kind, table, *options = command.split()
        words = "-m", "bootfit", kind, Path(data, table).resolve(), *options
        yield f"{kind} {table}", partial(python, folder, *words)


def timed(call):
    try:
        return once(lambda: jax.block_until_ready(call()))
    except bootfit.InputError, AttributeError:  # this kind of fit has no such call
        return None


def pairs_of_calls(job, data, folder):
    if job in JOBS:
        inputs = *JOBS[job](), folder
        both = zip(calls(*inputs), calls(*inputs), strict=True)
        return ((name, first, again) for (name, first), (_, again) in both)
    each = core_calls() if job == "core" else commands(data, folder)
    return ((name, call, call) for name, call in each)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "jobs", nargs="*", metavar="JOB", help=", ".join([*JOBS, "core", "command"])
    )
    parser.add_argument("--data")
    arguments = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    warnings.simplefilter("ignore", bootfit.FitWarning)
    print("| job | call | first | again |\n" + "|---" * 4 + "|")
    for job in arguments.jobs or [*JOBS, "core", *["command"] * bool(arguments.data)]:
        with tempfile.TemporaryDirectory() as folder:
            os.environ |= {"XDG_CACHE_HOME": folder, "MPLBACKEND": "agg"}
            for name, first, again in pairs_of_calls(job, arguments.data, folder):
                if seconds := timed(first):
                    cells = job, name, duration(seconds), duration(timed(again))
                    print("| " + " | ".join(cells) + " |", flush=True)
