"""The jobs that are timed on a GPU, or compiled for one."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import workloads
from workloads import line, peak, values

import bootfit


class Replicates(NamedTuple):
    """A bootstrap of ``count`` replicates, which keeps a card busy for a while."""

    make: Callable
    count: int
    method: str = "pairs"

    def prepared(self, count):
        return partial(self.make().bootstrap, count, method=self.method)

    @staticmethod
    def answers(boot):
        samples = values(boot.samples)
        return samples, np.nanstd(samples, 1, keepdims=True)


class Batch(NamedTuple):
    """``count`` separate fits, whose data start on the host."""

    make: Callable
    count: int

    def prepared(self, count):
        return self.make(count)

    @staticmethod
    def answers(fit):
        return values(fit.params), values(fit.stderr)


def fitted_line(n, **options):
    return lambda: bootfit.fit_line(*line(n), **options)


def plane(predictors):
    rng = np.random.default_rng(0)
    x, errors = rng.normal(0, 5, (predictors, 100)), rng.uniform(0.5, 1.5, (predictors + 1, 100))
    y = x.sum(0) + rng.normal(0, 3, 100)
    return bootfit.fit_plane(list(x), y, list(errors[1:]), errors[0])


def surface():
    return bootfit.fit_surface(*np.random.default_rng(0).normal(size=(3, 1000)), 6)


def curve():
    x = np.linspace(-15, 15, 100)
    y = np.random.default_rng(3).normal(peak(x, 20, 1, 4, 5, np))
    return bootfit.fit_curve(peak, x, y, (15, 0, 3, 4), yerr=1.0)


def peaks(count):
    options = {"start": workloads.PEAK_START, "yerr": workloads.PEAK_ERROR}
    return partial(bootfit.fit_curve, peak, workloads.PEAK_X, workloads.peaks(count), **options)


def lines(count):
    return partial(bootfit.fit_line, *line(100 * count).reshape(4, count, 100))


JOBS = {
    "line-100": Replicates(fitted_line(100), 20_000_000),
    "line-10000": Replicates(fitted_line(10**4), 300_000),
    "line-1000000": Replicates(fitted_line(10**6), 2000),
    "robust-line": Replicates(fitted_line(100, robust=True), 2_000_000),
    "plane-3": Replicates(partial(plane, 3), 4_000_000),
    "plane-10": Replicates(partial(plane, 10), 300_000),
    "wild-surface": Replicates(surface, 100_000, "wild"),
    "curve": Replicates(curve, 10_000_000),
    "30-parameters": Replicates(lambda: workloads.Spectrum(10, 600).fit(), 30_000),
    "peaks": Batch(peaks, 2_000_000),
    "lines": Batch(lines, 20_000),
}
