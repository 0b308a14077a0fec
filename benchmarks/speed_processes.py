"""Jobs that are timed as whole processes, imports included, and jobs on files."""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import peers
from races import report
from workloads import disagreement, duration, line, once, values, warm, with_variances

import bootfit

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
GROUPS_SCRIPT = """
import numpy as np, bootfit
*columns, labels = np.load("groups.npy")
print(bootfit.fit_line(*columns, by=labels, likelihood="orthogonal").bootstrap(1000).stderr)
"""
WIDE_SCRIPT = """
import re, sys, workloads
fit = workloads.Spectrum(*map(int, sys.argv[1:3])).fit()
fit.bootstrap(int(sys.argv[3]))
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


def python(folder, *words):
    """A fresh process, whose cache is in ``folder``."""
    paths = {"XDG_CACHE_HOME": folder, "PYTHONPATH": str(Path(__file__).parent)}
    options = {"cwd": folder, "env": os.environ | paths, "capture_output": True, "check": True}
    return subprocess.run([sys.executable, *words], **options).stdout


def first_and_again(words, prepare):
    """The least times of a few runs with an empty cache, and with a full one."""
    times = []
    for _ in range(2):
        with tempfile.TemporaryDirectory() as folder:
            prepare(Path(folder))
            times.append([once(partial(python, folder, *words)) for _ in range(3)])
    return np.min(times, 0)[0], np.min(times, 0)[1:].min()


def fresh_processes():
    def prepare(folder):
        np.savetxt(folder / "line.csv", line(100).T, delimiter=",", header="x,y,dx,dy", comments="")

    with tempfile.TemporaryDirectory() as folder:
        prepare(Path(folder))
        theirs = warm(partial(python, folder, "-c", SCIPY_SCRIPT))
    for name, words in (("script", ["-c", OUR_SCRIPT]), ("command", COMMAND.split())):
        for when, ours in zip(("first run", "again"), first_and_again(words, prepare), strict=True):
            report(f"{name}, {when}: import, fit, 1,000 replicates", ours, "SciPy script", theirs)


def groups():
    sizes = np.random.default_rng(5).lognormal(np.log(50), 0.8, 500).clip(10, 500).astype(int)
    labels, columns = np.repeat(np.arange(500), sizes), line(sizes.sum(), 5)
    fit = bootfit.fit_line(*columns, by=labels, likelihood="orthogonal")
    rows, found = with_variances(columns), []
    theirs = once(lambda: found.extend(peers.scipy_line(rows[:, labels == g]) for g in range(500)))
    apart = disagreement(values(fit.params).T, found, values(fit.stderr).T)
    times = first_and_again(
        ["-c", GROUPS_SCRIPT], lambda folder: np.save(folder / "groups", [*columns, labels])
    )
    for when, ours in zip(("first run", "again"), times, strict=True):
        job = f"script, {when}: 500 groups of 10 to 500 points × 1,000 replicates"
        report(job, ours / 500_000, "SciPy loop", theirs / 500, apart)


def wide_memory():
    for n_peaks, n_points, replicates in ((10, 600, 1000), (33, 2000, 200)):
        with tempfile.TemporaryDirectory() as folder:
            words = "-c", WIDE_SCRIPT, *map(str, (n_peaks, n_points, replicates))
            kilobytes = []
            seconds = once(lambda w=words, k=kilobytes: k.append(int(python(folder, *w))))
        job = f"script, first run: {3 * n_peaks} parameters, {n_points:,} points, {replicates:,}"
        print(f"| {job} replicates | {duration(seconds)}, {kilobytes[0] / 1e6:.2f} GB | | | | |")


def reading():
    import pandas as pd

    wide = np.random.default_rng(0).normal(size=(100, 20_000))
    for job, table, columns in (
        ("reading a CSV of 1,000,000 rows", line(10**6).T, None),
        ("reading two columns of a CSV of 20,000", wide, ["c7", "c12000"]),
    ):
        with tempfile.TemporaryDirectory() as folder:
            path, names = Path(folder, "t.csv"), ",".join(f"c{k}" for k in range(table.shape[1]))
            np.savetxt(path, table, "%.8g", ",", header=names, comments="")
            ours = warm(partial(bootfit.read_table, path, columns))
            report(job, ours, "`pandas.read_csv`", warm(partial(pd.read_csv, path)))
            if columns:
                theirs = warm(partial(pd.read_csv, path, usecols=columns))
                report(job, ours, "the same with `usecols`", theirs)
