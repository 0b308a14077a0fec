"""Time and peak memory as points, replicates and fits grow, each case in a process of its own.

Usage: python benchmarks/scaling.py [FIGURE]
"""

import multiprocessing
import resource
import sys
from concurrent.futures import ProcessPoolExecutor

import workloads
from workloads import duration, line, once, warm

import bootfit

LARGE = [(10**5, 500), (10**6, 50), (10**6, 500), (100, 10**6), (100, 10**7)]


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (
        1e6 if sys.platform == "darwin" else 1e3
    )


def bootstrap_cost(n, replicates):
    fit = bootfit.fit_line(*line(n))
    fit.bootstrap(2)
    return once(lambda: fit.bootstrap(replicates)), peak_megabytes()


def peaks_cost(count):
    arguments = workloads.peak, workloads.PEAK_X, workloads.peaks(count), workloads.PEAK_START
    return once(lambda: bootfit.fit_curve(*arguments, yerr=workloads.PEAK_ERROR)), peak_megabytes()


def print_row(label, function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        seconds, megabytes = pool.submit(function, *arguments).result()
    print(f"| {label} | {duration(seconds)} | {megabytes:,.0f} MB |", flush=True)


def draw(path):
    from matplotlib.figure import Figure

    figure = Figure((8, 3), layout="constrained")
    left, right = figure.subplots(1, 2)
    sizes, counts = [10**2, 10**4, 10**5, 10**6], [10**k for k in range(2, 7)]
    for likelihood in ("marginal", "orthogonal"):
        fits = {n: bootfit.fit_line(*line(n), likelihood=likelihood) for n in sizes}

        def cost(n, count, fits=fits):
            return warm(lambda: fits[n].bootstrap(count), 1)

        left.loglog(
            sizes, [cost(n, 10**7 // n) / (10**7 // n) for n in sizes], "o-", label=likelihood
        )
        right.loglog(counts, [cost(100, count) for count in counts], "o-")
    left.set(xlabel="points", ylabel="seconds for each replicate")
    right.set(xlabel="replicates of 100 points", ylabel="seconds in all")
    left.legend(frameon=False)
    figure.savefig(path, dpi=110)


if __name__ == "__main__":
    print("| job | time | peak memory |\n|---|---|---|")
    for n, replicates in LARGE:
        print_row(f"{n:,} points × {replicates:,} replicates", bootstrap_cost, n, replicates)
    print_row("1,000,000 32-point peaks, with compilation", peaks_cost, 10**6)
    if sys.argv[1:]:
        draw(sys.argv[1])
