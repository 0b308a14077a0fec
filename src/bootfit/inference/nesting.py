"""Whether one fit is a special case of another, and what it then holds still."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
import scipy
from jax import Array

from bootfit.batch import statistics
from bootfit.batch.devices import double_precision
from bootfit.core.data import Sample
from bootfit.core.objective import Objective
from bootfit.core.status import Flag
from bootfit.errors import InputError
from bootfit.inference.readings import has_errors
from bootfit.inference.solved import Solved
from bootfit.inputs.columns import Column
from bootfit.models.objective import RegressionObjective
from bootfit.models.rows import by_axis

#: A difference of this many standard errors is taken for none.
NEGLIGIBLE = 1e-3


class NotNested(Exception):
    """Why two fits of the same data have no p-value."""


class Pair(NamedTuple):
    """Two fits of the same rows."""

    simple: Solved
    full: Solved

    @property
    def pooled(self) -> bool:
        """Whether the simple fit is one of all the groups' rows together."""
        return bool(self.full.job.dataset.shape) and not self.simple.job.dataset.shape

    @property
    def joint(self) -> bool:
        """Whether there is one test of all the members, and not one of each."""
        return self.pooled or bool(self.simple.job.shared or self.full.job.shared)

    @property
    def ok(self) -> np.ndarray:
        return self.simple.ok & self.full.ok

    @property
    def holds_scatter(self) -> bool:
        """Whether the simple fit knows a scatter that the full one fits."""
        return self.full.fits_scatter and self.simple.knows_noise

    @property
    def common(self) -> tuple[str, ...]:
        """The free parameters that have one value for all members in the simple fit."""
        names = self.simple.job.names if self.pooled else self.simple.job.shared
        return tuple(name for name in names if name not in self.simple.fixed)

    def total(self, values: Any) -> np.ndarray:
        """A value for each test, from one for each member."""
        values = np.where(self.ok, values, np.nan)
        return values[self.ok].sum(keepdims=True) if self.joint else values

    def size(self, solved: Solved, names: Any) -> int:
        """How many numbers these parameters of one of the fits are in a test."""
        common = self.common if solved is self.simple else solved.job.shared
        return sum(self.ok.sum() if self.joint and name not in common else 1 for name in names)

    def simple_rows(self, members: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray]:
        """The simple fit's ``rows``, laid out like those of these members of the full one."""
        if not self.pooled:
            return rows(self.simple, members, width)
        used = self.simple.job.dataset.positions(np.zeros(1, int))[0]
        wanted = self.full.job.dataset.positions(members)
        places = np.searchsorted(used[used >= 0], wanted)
        residuals, design = (a[0, places] for a in rows(self.simple, np.zeros(1, int), 1))
        return residuals * (wanted >= 0), design * (wanted >= 0)[..., None]


def free_names(solved: Solved) -> list[str]:
    """The free parameters but for a scatter."""
    names = solved.job.names[: len(solved.job.names) - solved.form.has_scatter]
    return [name for name in names if name not in solved.fixed]


def free_places(solved: Solved) -> list[int]:
    return [solved.index(name) for name in free_names(solved)]


def rows(
    solved: Solved, members: np.ndarray, width: int, theta: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The members' residuals, and their means' derivatives in the free θ; both 0 in the padding."""
    theta = solved.fits["theta"] if theta is None else theta
    residuals, slopes = solved.job.at(_linearised, theta, members, width)
    used = solved.job.dataset.positions(members) >= 0
    design = np.where(used[..., None], -slopes[..., free_places(solved)], 0)
    return np.where(used, residuals, 0), design


def _linearised(
    objective: RegressionObjective, theta: Array, sample: Sample, counts: Array
) -> tuple[Array, Array]:
    arguments = objective, theta, sample, counts
    return statistics.residuals(*arguments), jax.jacfwd(statistics.residuals, 1)(*arguments)


# The same data


def require_same_data(pair: Pair) -> None:
    one, other = (solved.job.dataset for solved in pair)
    layout = (one.axes, one.points) == (other.axes, other.points)
    if not layout or not (pair.pooled or same(one.group_codes, other.group_codes)):
        raise InputError(
            "the fits are of different data: they need the same rows, in the same order and "
            "the same groups, though the simple one may take all the groups as one"
        )
    roles = ["counts", "y", "rows", "upper", "lower", "truncated"]
    if (one.columns.y is None) != (other.columns.y is None):
        y, rows = one.columns.y or other.columns.y, one.columns.rows or other.columns.rows
        if not any(same(y, column) for column in jax.tree.leaves(rows)):
            raise InputError("the fits are of different data: one's y is not in the other's rows")
        roles = ["counts"]
    for role in roles:
        if not same(getattr(one.columns, role), getattr(other.columns, role)):
            raise InputError(f"the fits are of different data: their {role} differ")
    if not np.array_equal(_rows_in_use(pair.simple), _rows_in_use(pair.full)):
        raise InputError("the fits are of different data: they leave out different rows")
    lost = pair.simple.ok != pair.full.ok
    if pair.joint and (lost.any() or not pair.ok.any()):
        which = np.arange(len(lost)) if other.groups is None else other.groups
        raise InputError(
            f"the fits are of different data: group {which[lost.argmax()]} has no answer in one "
            "of them; leave it out of both"
        )


def _rows_in_use(solved: Solved) -> np.ndarray:
    dataset = solved.job.dataset
    placed = dataset.blank()
    for members, _ in solved.job.chunks():
        dataset.place(members, np.ones((len(members), dataset.sizes[members[0]])), placed)
    return placed == 1


def same(one: Any, other: Any) -> bool:
    """Whether two columns, arrays or trees of them hold the same numbers."""

    def values(leaf: Any) -> np.ndarray:
        return leaf.filled if isinstance(leaf, Column) else np.asarray(leaf, float)

    firsts, seconds = (list(map(values, jax.tree.leaves(tree))) for tree in (one, other))
    try:
        pairs = (np.broadcast_arrays(*pair) for pair in zip(firsts, seconds, strict=True))
        return all(np.all((a == b) | np.isnan(a) | np.isnan(b)) for a, b in pairs)
    except ValueError:
        return False


# The same assumptions


def require_same_noise(pair: Pair) -> None:
    simple, full = pair
    one, other = (solved.job.dataset.layout for solved in pair)
    if (simple.job.model.mean is None) != (full.job.model.mean is None):
        raise NotNested("only one of them has a mean")
    if simple.job.model.noise != full.job.model.noise:
        raise NotNested("their noises have different distributions")
    roles = ("yerr", "yshare", "rho", "cov", "ycov", "weights")
    if not all(same(getattr(one, role), getattr(other, role)) for role in roles):
        raise NotNested("they were given different errors or weights")
    for x, error in _x_errors(simple):
        matches = [same(error, its) for theirs, its in _x_errors(full) if same(x, theirs)]
        if not any(matches) and (matches or jax.tree.leaves(error)):
            raise NotNested("they were given different errors in x")
    if one.has_x_errors:
        # York's equations are the conditional score's, with no scatter.
        kinds = {solved.job.model.likelihood.replace("york", "conditional") for solved in pair}
        if len(kinds) > 1:
            raise NotNested("their likelihoods assume different things of the true x")
    priors = [solved.job.model.priors or {} for solved in pair]
    if priors[0].keys() != priors[1].keys() or not same(*map(_finite, priors)):
        raise NotNested("they have different priors")


def _x_errors(solved: Solved) -> Iterator[tuple[Any, Any]]:
    columns, mean = solved.job.dataset.columns, solved.job.model.mean
    if mean is not None:
        x, *errors = (
            by_axis(columns, mean.keys, of_x, None)[:-1]
            for of_x in (columns.x, columns.xerr, columns.xshare)
        )
        yield from zip(x, zip(*errors, strict=True), strict=True)


def _finite(priors: Any) -> Any:
    """A shared parameter's prior is infinitely wide for all members but one."""
    return jax.tree.map(lambda values: np.where(np.isinf(values), np.nan, values), priors)


def scatter_count(pair: Pair) -> int:
    """How many more numbers the full fit has for the scatter."""
    simple, full = pair
    if not has_errors(full) and any(solved.form.estimates_noise for solved in pair):
        return 0
    more = pair.size(full, ["scatter"] * full.fits_scatter)
    more -= pair.size(simple, ["scatter"] * simple.fits_scatter)
    if more < 0 or (simple.fits_scatter and not full.fits_scatter):
        raise NotNested("the simple fit has a scatter that the full one lacks")
    held = [held_scatter(solved) for solved in pair]
    if not full.fits_scatter and np.any(pair.ok & (held[0] != held[1])):
        raise NotNested("they fix the scatter at different values")
    return more


def held_scatter(solved: Solved) -> np.ndarray:
    return solved.fits["params"][:, -1] if solved.form.has_scatter else np.zeros(len(solved.ok))


# The same mean


def bounded_names(pair: Pair) -> dict[str, int]:
    """The parameters that the simple fit holds on a lower bound (1) or an upper one (−1).

    Raises ``NotNested`` unless the full mean can be the simple one, in one way only.
    """
    simple, full = pair
    members = np.flatnonzero(pair.ok & ~full.flagged(Flag.EXACT))
    probes = set(members[:3].tolist())
    for name in () if pair.pooled else simple.fixed:
        values = simple.fits["params"][members, simple.index(name)]
        probes |= {int(members[values.argmin()]), int(members[values.argmax()])}
    match = _by_name if full.job.model.mean is None else _by_mean
    with double_precision():
        points, still = map(np.array, zip(*(match(pair, m) for m in probes), strict=True))
    places, errors = free_places(full), full.stderr[list(probes)]
    for name in set(full.job.shared) & set(free_names(full)):
        column = places.index(full.index(name))
        if np.ptp(points[:, column]) > NEGLIGIBLE * errors[0, full.index(name)]:
            raise NotNested(f"the full fit shares {name}, and the simple one does not")
    gaps = abs(points - np.array(full.bounds)[:, list(probes)][..., places])
    at_lower, at_upper = still & (gaps <= NEGLIGIBLE * errors[:, places])
    sides = 1 * at_lower - at_upper
    if np.any(sides != sides[0]):
        raise NotNested("only some of the simple fits hold a parameter on its bound")
    return {name: side for name, side in zip(free_names(full), sides[0], strict=True) if side}


def _by_name(pair: Pair, member: int) -> tuple[np.ndarray, np.ndarray]:
    """For a likelihood of the user's: as ``_by_mean``."""
    simple, full = pair
    codes = [[t.computation for t in solved.job.traces] for solved in pair]
    alike = simple.job.function is full.job.function or codes[0] == codes[1]
    if not alike or set(simple.job.names) != set(full.job.names):
        raise NotNested("their log_prob differ; make the simple fit from the full one with fixed=")
    order = [simple.index(name) for name in full.job.names]
    point = simple.fits["params"][0 if pair.pooled else member, order]
    if np.any((point < full.bounds[0][member]) | (point > full.bounds[1][member])):
        raise NotNested("the full fit's fixed values or bounds rule out the simple one")
    theta, members = full.fits["theta"].copy(), np.array([member])
    theta[member] = point
    there, best = (
        full.job.at(_gradients, at, members, 1)[0][:, free_places(full)]
        for at in (theta, full.fits["theta"])
    )
    _require_effects(there @ np.linalg.pinv(np.linalg.qr(best, mode="r")))
    return point[free_places(full)], np.isin(free_names(full), simple.fixed)


def _gradients(objective: Objective, theta: Array, sample: Sample, _: Array) -> Array:
    each = jax.vmap(jax.jacfwd(objective.deviance), (None, 0))(theta, sample.rows)
    return each * sample.weights[:, None] ** 0.5


def _require_effects(design: np.ndarray) -> None:
    """``design`` is at the simple fit, in a basis that is orthonormal at the full one."""
    if not np.isfinite(design).all() or np.linalg.svd(design, compute_uv=False).min() < NEGLIGIBLE:
        raise NotNested(
            "the full model has parameters that do nothing where it is the simple one, as an "
            "absent peak's position does, so the ratio has no known distribution"
        )


def _by_mean(pair: Pair, member: int) -> tuple[np.ndarray, np.ndarray]:
    """The full fit's free parameters where its mean is the simple one, and which are held there."""
    simple, full = pair
    members, places, theta = np.array([member]), free_places(full), full.fits["theta"].copy()
    target, tangent = (a[0] for a in pair.simple_rows(members, 1))
    best, jacobian = theta[member, places], full.jacobian[member][np.ix_(places, places)]
    errors = np.sqrt(np.diagonal(full.fits["theta_cov"][member])[places])
    units = np.where(errors > 0, errors, abs(best) + 1)
    noise = max(np.sqrt(np.mean(target**2)), np.finfo(float).tiny)

    def at(steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        theta[member, places] = best + steps * units
        residuals, design = rows(full, members, 1, theta)
        return (target - residuals[0]) / noise, design[0] * units / noise

    # θ is the parameter itself wherever that has a bound.
    low, high = ((bound[member, places] - best) / units for bound in full.bounds)
    starts = [0 * best]
    if set(simple.job.names) >= set(free_names(full)):
        own = simple.fits["params"][0 if pair.pooled else member]
        change = (
            own[list(map(simple.index, free_names(full)))] - full.fits["params"][member, places]
        )
        starts.insert(0, np.clip(np.linalg.solve(jacobian, change) / units, low, high))
    for steps in starts:
        if np.isfinite(misfit := np.linalg.norm(at(steps)[0])) and misfit > NEGLIGIBLE**2:
            steps = scipy.optimize.least_squares(
                lambda s: at(s)[0], steps, lambda s: at(s)[1], (low, high), "dogbox", max_nfev=200
            ).x
        if np.linalg.norm(at(steps)[0]) < NEGLIGIBLE:
            break
    else:
        raise NotNested("the full model cannot reproduce the simple one")

    basis = np.linalg.pinv(np.linalg.qr(at(0 * best)[1], mode="r"))
    design = at(steps)[1] @ basis
    _require_effects(design)
    tangent = np.linalg.qr(tangent)[0]
    moves = np.linalg.lstsq(design, tangent)[0]
    if np.linalg.norm(design @ moves - tangent) > 10 * NEGLIGIBLE:
        raise NotNested("the simple model can vary in a way that the full one cannot")
    reach = (jacobian * units) @ basis
    moved = np.linalg.norm(reach @ moves, axis=1) / np.linalg.norm(reach, axis=1)
    point = full.fits["params"][member, places] + jacobian @ (steps * units)
    return point, moved < NEGLIGIBLE
