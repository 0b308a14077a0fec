"""Intervals and covariances that need no resampling."""

from typing import Any, NamedTuple

import numpy as np

from bootfit import models
from bootfit.core.status import Flag
from bootfit.engine.designs import Scheme
from bootfit.engine.profiles import Profiler
from bootfit.results.intervals import Interval, check_method, normal_quantile, student_quantile
from bootfit.results.solved import Solved
from bootfit.runner.run import Results

METHODS = ("profile", "hessian", "sandwich")


class Profile(NamedTuple):
    """The deviance above its minimum as one parameter moves and the others are refitted."""

    name: str
    values: np.ndarray
    rise: np.ndarray
    #: The rise at the ends of the interval at the level that was asked for.
    threshold: Any
    method: str


def intervals(solved: Solved, level: float, method: str | None) -> dict[str, Interval]:
    check_method(method, METHODS)
    if method == "sandwich":
        errors = np.sqrt(np.diagonal(sandwich(solved, None), axis1=1, axis2=2))
        reach = student_quantile(level, solved.fits["dof"])[:, None] * errors
    elif method == "hessian" or isinstance(solved.job.model, models.Polynomial):
        reach, method = solved.standard_errors_at(level)[:, None] * solved.stderr, "hessian"
    else:
        free = [name for name in solved.job.names if name not in solved.fixed]
        profiled = profile_intervals(solved, level, free)
        points = solved.named(solved.fits["params"])
        return {n: profiled.get(n) or Interval(p, p, "fixed") for n, p in points.items()}
    low, high = (
        solved.named(np.clip(solved.fits["params"] + side * reach, *solved.bounds))
        for side in (-1, 1)
    )
    return {n: Interval(low[n], high[n], "fixed" if n in solved.fixed else method) for n in low}


def profile_intervals(solved: Solved, level: float, names: list[str]) -> dict[str, Interval]:
    rise, reach = solved.rise_at(level), solved.standard_errors_at(level)
    params, stderr, bounds = solved.fits["params"], solved.stderr, np.array(solved.bounds)
    missing = [name for name in names if (name, level) not in solved.remembered]
    scatter = solved.fits_scatter and "scatter" in missing
    plain = np.array([solved.index(name) for name in missing[: len(missing) - scatter]], int)

    def work(members: np.ndarray, width: int) -> Results:
        ends = np.repeat(params[members, None], 2, 1)
        profiler, sound = _profiler(solved, members, width)
        lane, side, index = (a.ravel() for a in np.meshgrid(sound, [0, 1], plain, indexing="ij"))
        member = members[lane]
        step = (2 * side - 1) * reach[member] * stderr[member, index]
        ends[lane, side, index] = profiler.end(
            lane, index, params[member, index], step, bounds[side, member, index], rise[member]
        )
        if scatter:
            lane, side = np.repeat(sound, 2), np.tile([0, 1], len(sound))
            centre, floor = (a[members[lane]] for a in least)
            z = np.full(len(lane), normal_quantile(level))
            step = (2 * side - 1) * z * profiler.scatter_step(lane)
            index = np.full(len(lane), params.shape[1] - 1)
            bound = np.where(side, np.inf, 0)
            ends[lane, side, -1] = profiler.end(lane, index, centre, step, bound, z**2, floor)
            ends[params[members, -1] == 0, 0, -1] = 0
        return {"ends": ends}

    if missing:
        least = restricted_minimum(solved) if scatter else ()
        ends = np.empty((len(params), 2, params.shape[1]))
        solved.job.for_each_chunk({"ends": ends}, work, "intervals")
        for name in missing:
            solved.remembered[name, level] = ends[:, :, solved.index(name)]
    found = {name: solved.remembered[name, level].T.copy() for name in names}
    return {
        name: Interval(solved.shaped(low), solved.shaped(high), _method(solved, name))
        for name, (low, high) in found.items()
    }


def restricted_minimum(solved: Solved) -> tuple[np.ndarray, np.ndarray]:
    """The scatter that the restricted likelihood favours, and its deviance there."""

    def work(members: np.ndarray, width: int) -> Results:
        scatter, floor = solved.fits["params"][members, -1], np.zeros(len(members))
        profiler, sound = _profiler(solved, members, width)
        scatter[sound], floor[sound] = profiler.restricted_minimum(sound)
        return {"scatter": scatter, "floor": floor}

    if "restricted" not in solved.remembered:
        results = {name: np.empty(len(solved.ok)) for name in ("scatter", "floor")}
        solved.job.for_each_chunk(results, work)
        solved.remembered["restricted"] = tuple(results.values())
    return solved.remembered["restricted"]


def profile(solved: Solved, name: str, values: Any, level: float) -> Profile:
    index, method = solved.index(name), _method(solved, name)
    restricted = method == "restricted profile"
    centre, error = solved.fits["params"][:, index, None], solved.stderr[:, index, None]
    if values is None:
        ends = intervals(solved, level, None)[name]
        low, high = (np.reshape(end, (-1, 1)) - centre for end in ends)
        low, high = (
            np.where(np.isinf(low), -8 * error, low),
            np.where(np.isinf(high), 8 * error, high),
        )
        bounds = (bound[:, index, None] for bound in solved.bounds)
        first, last = np.clip(centre + 1.5 * np.array([low, high]), *bounds)
        values = np.linspace(first[:, 0], last[:, 0], 61, axis=1)
    values = np.array(
        np.broadcast_to(np.asarray(values, float), (len(centre), np.shape(values)[-1]))
    )

    def work(members: np.ndarray, width: int) -> Results:
        rise = np.full(values[members].shape, np.nan)
        profiler, sound = _profiler(solved, members, width)
        rise[sound] = profiler.rise(
            values[members[sound]], sound[:, None], np.array(index), restricted
        )
        return {"rise": rise}

    with np.errstate(invalid="ignore", divide="ignore"):
        rise = ((values - centre) / error) ** 2
    if name not in solved.fixed and not isinstance(solved.job.model, models.Polynomial):
        solved.job.for_each_chunk({"rise": rise}, work)
    threshold = solved.rise_at(level)
    if restricted:
        rise -= restricted_minimum(solved)[1][:, None]
        threshold = np.full(len(rise), normal_quantile(level) ** 2)
    values, rise, threshold = map(solved.shaped, (values, np.maximum(rise, 0), threshold))
    return Profile(name, values, rise, threshold, method)


def sandwich(solved: Solved, clusters: Any) -> np.ndarray:
    """H⁻¹ (Σ g gᵀ) H⁻¹ over rows or clusters, with the usual small-sample factor."""
    job = solved.job
    scheme = Scheme.checked(job.dataset, "pairs", 0, None, clusters, None)

    def work(members: np.ndarray, width: int) -> Results:
        pulls, weights, units = solved.unit_influence(job, scheme, members, width)
        # A row of weight w stands for w rows, each with 1/w of its pull.
        cov = np.swapaxes(pulls / np.where(weights > 0, weights, 1)[..., None], 1, 2) @ pulls
        factor = solved.shrinkage[members]
        if clusters is not None:
            n = solved.fits["dof"][members] + solved.n_mean
            factor = factor * (n - 1) / n * units / np.where(units > 1, units - 1, np.nan)
        return {"cov": cov * factor[:, None, None]}

    cov = np.empty_like(solved.fits["cov"])
    job.for_each_chunk({"cov": cov}, work)
    # No row can move a parameter off its bound, so there the Hessian's error stands.
    params, (low, high) = solved.fits["params"], solved.bounds
    member, index = np.nonzero((params <= low) | (params >= high))
    cov[member, index, index] = solved.fits["cov"][member, index, index]
    return cov


def _method(solved: Solved, name: str) -> str:
    return "restricted profile" if solved.fits_scatter and name == "scatter" else "profile"


def _profiler(solved: Solved, members: np.ndarray, width: int) -> tuple[Profiler, np.ndarray]:
    """A profiler for the members, and the places of those that have a profile."""
    sound = (solved.fits["status"][members] == 0) & (
        solved.fits["flags"][members] & Flag.EXACT == 0
    )
    return Profiler(solved.job, solved.fits, members, width), np.flatnonzero(sound)
