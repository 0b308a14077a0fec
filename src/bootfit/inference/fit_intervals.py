"""Intervals and covariances that need no resampling."""

from typing import Any, NamedTuple

import numpy as np

from bootfit.batch import statistics
from bootfit.batch.designs import Scheme
from bootfit.core import leverage
from bootfit.core.status import Flag, Status
from bootfit.errors import InputError
from bootfit.inference.corrections import in_parameters
from bootfit.inference.intervals import Interval, check_method, normal_quantile, student_quantile
from bootfit.inference.joint_profiles import JointProfiler, SharedProfiles
from bootfit.inference.profiles import Profiler
from bootfit.inference.solved import Solved

METHODS = ("profile", "hessian", "sandwich")


class Profile(NamedTuple):
    """The deviance above its minimum as one parameter moves and the others are refitted."""

    name: str
    values: np.ndarray
    #: NaN where the other parameters reached no minimum.
    rise: np.ndarray
    #: The rise at the ends of the interval at the level that was asked for.
    threshold: Any
    method: str


def intervals(
    solved: Solved, level: float, method: str | None, clusters: Any = None
) -> dict[str, Interval]:
    scheme = sandwich_scheme(solved, method, clusters)
    if method == "sandwich":
        cov = in_parameters(solved, sandwich(solved, scheme))
        reach = student_quantile(level, solved.unit_dof(solved.jacobian, scheme))
        reach *= np.sqrt(np.diagonal(cov, axis1=1, axis2=2))
    elif method == "hessian" or solved.form.quadratic:
        reach, method = solved.reach_at(level), symmetric_method(solved)
    else:
        free = [name for name in solved.job.names if name not in solved.fixed]
        profiled = profile_intervals(solved, level, free)
        points = solved.by_label(solved.fits["params"])
        return {n: profiled.get(n) or Interval(p, p, "fixed") for n, p in points.items()}
    low, high = (
        solved.by_label(np.clip(solved.fits["params"] + side * reach, *solved.bounds))
        for side in (-1, 1)
    )
    return {n: Interval(low[n], high[n], "fixed" if n in solved.fixed else method) for n in low}


def symmetric_method(solved: Solved) -> str:
    """The source of the fit's own standard errors."""
    chosen = solved.fits["by_sandwich"][solved.ok]
    return "hessian" if not chosen.any() else "sandwich" if chosen.all() else "hessian or sandwich"


def sandwich_scheme(solved: Solved, method: str | None, clusters: Any) -> Scheme:
    check_method(method, METHODS)
    if clusters is not None and method != "sandwich":
        raise InputError('clusters need method="sandwich", or a bootstrap')
    if method == "sandwich" and solved.job.others is not None:
        raise InputError(
            "a joint fit has no sandwich; its bootstrap does not trust the errors either"
        )
    if solved.job.dataset.ycov is None:
        return Scheme.checked(solved.job, "pairs", 0, None, clusters, None)
    if method == "sandwich":
        raise InputError("the sandwich takes the rows as independent, so it cannot go with ycov")
    return Scheme()


def profile_intervals(solved: Solved, level: float, names: list[str]) -> dict[str, Interval]:
    missing = [name for name in names if (name, level) not in solved.remembered]
    if missing:
        ends, lost = _profile_ends(solved, level, missing)
        for name in missing:
            solved.remembered[name, level] = (
                ends[..., solved.index(name)],
                lost[..., solved.index(name)],
            )
    found = {}
    for name in names:
        ends, lost = solved.remembered[name, level]
        low, high = map(solved.shaped, ends.T.copy())
        found[name] = Interval(low, high, _method(solved, name), _lost_note(solved, name, lost))
    return found


def _profile_ends(solved: Solved, level: float, names: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """The ends, of shape (members, 2, parameters), and where the solver lost the profile."""
    rise, reach = solved.rise_at(level), solved.reach_at(level)
    params, bounds = solved.fits["params"], np.array(solved.bounds)
    scatter = solved.fits_scatter and "scatter" in names
    plain = np.array([solved.index(name) for name in names[: len(names) - scatter]], int)
    least = restricted_minimum(solved) if scatter else ()

    def work(members: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray]:
        ends = np.repeat(params[members, None], 2, 1)
        lost = np.zeros(ends.shape, bool)
        profiler, sound = _profiler(solved, members, width)
        lane, side, index = (a.ravel() for a in np.meshgrid(sound, [0, 1], plain, indexing="ij"))
        at = members[lane], index
        ends[lane, side, index], lost[lane, side, index] = profiler.end(
            lane, index, params[at], (2 * side - 1) * reach[at], bounds[side, *at], rise[at]
        )
        if scatter:
            lane, side = np.repeat(sound, 2), np.tile([0, 1], len(sound))
            centre, floor = (a[members[lane]] for a in least)
            z = np.full(len(lane), normal_quantile(level))
            step = (2 * side - 1) * z * profiler.scatter_step(lane)
            index = np.full(len(lane), params.shape[1] - 1)
            bound = np.where(side, np.inf, 0)
            ends[lane, side, -1], lost[lane, side, -1] = profiler.end(
                lane, index, centre, step, bound, z**2, floor
            )
            # This interval lies about the corrected scatter, and must hold the estimate too.
            ends[:, 0, -1] = np.minimum(ends[:, 0, -1], params[members, -1])
            ends[:, 1, -1] = np.maximum(ends[:, 1, -1], params[members, -1])
        return ends, lost

    return solved.job.map(work, "intervals")


def _lost_note(solved: Solved, name: str, lost: np.ndarray) -> str:
    if not lost.any():
        return ""
    sides = " or ".join(
        side for side, at in zip(("lower", "upper"), lost.T, strict=True) if at.any()
    )
    where = f" in {lost.any(1).sum():,} fits" * bool(solved.job.dataset.shape)
    return (
        f"The profile of {name} could not be followed to its {sides} end{where}: the solver "
        "stalled or the model was not finite there. That end is left open."
    )


def restricted_minimum(solved: Solved) -> tuple[np.ndarray, np.ndarray]:
    """The scatter that the restricted likelihood favours, and its deviance there.

    Where it favours none, they are the estimate and NaN, and the ordinary likelihood serves.
    """

    def work(members: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray]:
        estimate, floor = solved.fits["params"][members, -1], np.zeros(len(members))
        scatter, (profiler, sound) = estimate.copy(), _profiler(solved, members, width)
        scatter[sound], floor[sound] = profiler.restricted_minimum(sound)
        return np.where(np.isnan(floor), estimate, scatter), floor

    if "restricted" not in solved.remembered:
        solved.remembered["restricted"] = solved.job.map(work)
    return solved.remembered["restricted"]


def profile(solved: Solved, name: str, values: Any, level: float) -> Profile:
    index = solved.index(name)
    centre = solved.fits["params"][:, index, None]
    if values is None:
        ends, error = intervals(solved, level, None)[name], solved.stderr[:, index, None]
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
    threshold = solved.rise_at(level)[:, index]
    if _is_scatter(solved, name):
        threshold = np.full(len(centre), normal_quantile(level) ** 2)
    parts = map(solved.shaped, (values, rise_of(solved, name, values), threshold))
    return Profile(name, *parts, _method(solved, name))  # type: ignore[call-arg]


def rise_of(solved: Solved, name: str, values: np.ndarray) -> np.ndarray:
    """The profile at each member's row of ``values``."""
    index, floor = solved.index(name), np.full(len(values), np.nan)
    if _is_scatter(solved, name):
        floor = restricted_minimum(solved)[1]

    def work(members: np.ndarray, width: int) -> np.ndarray:
        rise = np.full(values[members].shape, np.nan)
        profiler, sound = _profiler(solved, members, width)
        own = members[sound]
        rise[sound] = profiler.trace(values[own], sound, index, ~np.isnan(floor[own]))
        return rise

    centre, error = (solved.fits[key][:, index, None] for key in ("params", "hessian_stderr"))
    with np.errstate(invalid="ignore", divide="ignore"):
        rise = ((values - centre) / error) ** 2
    if name not in solved.fixed and not solved.form.quadratic:
        rise = solved.job.map(work)
    return np.maximum(rise - np.nan_to_num(floor)[:, None], 0)


def sandwich(solved: Solved, scheme: Scheme) -> np.ndarray:
    """The covariance of θ from the rows' own gradients: HC3, or CR2 for clusters."""
    if scheme.clusters is None:
        return solved.at_optima(leverage.sandwich)

    def work(members: np.ndarray, width: int) -> np.ndarray:
        pulls = solved.job.at(statistics.influence, solved.fits["theta"], members, width)
        return solved.units(members, width, scheme).cluster_sandwich(pulls)

    priors = solved.at_optima(statistics.from_priors) if solved.job.model.priors else 0
    return solved.job.map(work) + priors


def _is_scatter(solved: Solved, name: str) -> bool:
    return solved.fits_scatter and name == "scatter"


def _method(solved: Solved, name: str) -> str:
    if not _is_scatter(solved, name):
        return "profile"
    return "profile" if np.isnan(restricted_minimum(solved)[1]).all() else "restricted profile"


def _profiler(solved: Solved, members: np.ndarray, width: int) -> tuple[Profiler, np.ndarray]:
    """A profiler for the members, and the places of those that have a profile."""
    status, flags = solved.fits["status"][members], solved.fits["flags"][members]
    sound = (status == Status.OK) & (flags & Flag.EXACT == 0)
    if not solved.job.shared:
        return Profiler(solved.job, solved.fits, members, width), np.flatnonzero(sound)
    if "shared" not in solved.remembered:
        solved.remembered["shared"] = SharedProfiles(solved.job, solved.fits)
    profiler = JointProfiler(solved.job, solved.fits, members, width, solved.remembered["shared"])
    return profiler, np.flatnonzero(sound)
