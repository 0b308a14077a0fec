"""Fitting a user's model from the best starts: given, borrowed, or found by a global search."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from bootfit.batch.chunks import concatenate
from bootfit.batch.devices import double_precision, to_host
from bootfit.batch.job import Job
from bootfit.batch.programs import Searches
from bootfit.batch.run import Run
from bootfit.batch.searches import Fits, search_all, solve_all
from bootfit.core.newton import FIT_TOLERANCE
from bootfit.core.optimum import CLOSE_RIVAL, Optimum
from bootfit.core.status import Flag, Status
from bootfit.models.structure import KINKS
from bootfit.starts import doubts, offsets
from bootfit.starts.explore import Explorer, roles

#: With no start, up to this many members each get a search; more borrow where they can.
MOST_SEARCHED_APART = 256
#: Searches stop after this many in a row have been in vain.
MOST_IN_VAIN = 8
#: Starts are lent round a batch as long as each helps this share of those in need.
WORTH_LENDING = 0.02
#: A minimum replaces a sound one if it is this much lower, in squared standard errors.
CLEARLY_LOWER = 10.0
MOST_POLISHED = 4
#: With more nonlinear parameters, a search takes long and seldom beats the user's own start.
MOST_UNASKED = 12
#: In a large batch, the minima beyond a kink are looked for this many standard errors away.
RIPPLES = (-2.5, -1.0, 1.0, 2.5)
_LOST = (Status.NOT_CONVERGED, Status.SINGULAR, Status.NOT_FINITE)


class Best(NamedTuple):
    start: np.ndarray
    has_rival: bool


def can_explore(job: Job) -> bool:
    """A wild guess could send a loop, such as an ODE solver's, on for ever."""
    return bool(job.traces) and not any(
        equation.primitive.name == "while" or "callback" in equation.params
        for trace in job.traces
        for equation in trace.equations
    )


def solve_from_best_starts(
    job: Job, run: Run, unknown: tuple[str, ...], search: str
) -> tuple[Job, Fits]:
    """``unknown`` names the parameters whose starts are mere placeholders."""
    labels = job.model.parameters.labels_of(unknown)
    size = job.model.form.n_mean or len(job.names)
    given = np.where(np.isin(job.names[:size], labels), np.nan, _starts(job))
    others = roles(job)[1]
    curved = bool(others) or job.dataset.columns.xerr is not None
    may_explore = can_explore(job) and curved and search != "local"
    blind = may_explore and (search == "global" or np.isnan(given[:, others]).any())

    state = _State(replace(job, given_start=job.model.options()["start"]), given, run)
    explored = state.explore_first() if blind else np.zeros(len(given), bool)
    state.fits = solve_all(state.job, run)
    state.shear()
    if may_explore and (blind or (job.solver is None and len(others) <= MOST_UNASKED)):
        state.rescue(~explored, others)
        if job.model.mean and not explored.all() and job.traces[0].depends_through(KINKS, True):
            state.cross_kinks(others)
    fits, sound = state.fits, state.fits["status"] == Status.OK
    fits["flags"][state.rivals & sound] |= np.uint8(Flag.RIVAL_MINIMA)
    moved = state.replaced & ~np.isnan(given[:, others]).any(1)
    return state.job, fits | ({"start_replaced": moved & sound} if moved.any() else {})


@dataclass
class _State:
    job: Job
    #: Shape (members, parameters), with NaN where there is none.
    given: np.ndarray
    first_run: Run

    def __post_init__(self) -> None:
        self.fits: Fits = {}
        self.rivals, self.replaced = np.zeros((2, len(self.given)), bool)
        self._run = Run(replace(self.first_run.placement, across_hosts=False))

    def explore_first(self) -> np.ndarray:
        """Fill in the starts before any fit. Returns which members had a search of their own."""
        starts, counts = _starts(self.job), self.job.dataset.census.counts
        explored = np.full(len(starts), len(starts) <= MOST_SEARCHED_APART)
        explored[counts.argmax()] = True
        for member in np.flatnonzero(explored & (counts > 0)).tolist():
            starts[member], self.rivals[member] = self._explore(member)
        lent = np.clip(starts[counts.argmax()], *self.job.bounds[..., : starts.shape[1]])
        starts = np.where(~explored[:, None] & np.isnan(self.given), lent, starts)
        self.job = _with_starts(self.job, starts)
        return explored

    def shear(self) -> None:
        self.job, helped = offsets.sheared(self.job, np.isin(self.fits["status"], _LOST))
        if helped.any():
            self.fits = self._refit(self.job, helped)

    def rescue(self, among: np.ndarray, nonlinear: tuple[int, ...]) -> None:
        """Look for better minima for the members that failed, or whose own are in doubt."""
        rejected, frail = doubts.examine(self.job, self.fits, nonlinear)
        urgent = np.isin(self.fits["status"], _LOST) | rejected
        needy = among & (urgent | frail)
        if not needy.any():
            return
        sound = np.flatnonzero((self.fits["status"] == Status.OK) & ~needy)
        if not len(sound):  # some curves are frail at their best minimum
            sound = np.flatnonzero((self.fits["status"] == Status.OK) & ~urgent & urgent.any())
        if len(sound) and needy.sum() > MOST_IN_VAIN:
            nearest = sound[np.searchsorted(sound, np.arange(len(needy))).clip(max=len(sound) - 1)]
            needy &= ~self._try(self.fits["params"][nearest, : self.given.shape[1]], needy, True)
        in_vain, lending = 0, True
        badness = np.nan_to_num(self.fits["deviance"] / self.fits["dof"], nan=np.inf)
        order = np.lexsort((-badness, ~urgent))
        while needy.any() and in_vain < MOST_IN_VAIN:
            # The worst come first, in rounds that grow while the searches pay.
            count = 1 if lending else int(min(needy.sum(), MOST_IN_VAIN + self.replaced.sum()))
            members = order[needy[order]][:count]
            starts, rivals = _starts(self.job), np.zeros(len(needy), bool)
            for member in members:
                starts[member], rivals[member] = self._explore(member)
            chosen = np.isin(np.arange(len(needy)), members)
            helped, needy = self._try(starts, chosen), needy & ~chosen
            self.rivals |= rivals & helped
            in_vain = 0 if helped.any() else in_vain + count
            lending &= bool(helped.any() and needy.sum() > MOST_IN_VAIN)
            if lending:
                helped = self._try(np.broadcast_to(starts[members[0]], starts.shape), needy, True)
                lending = bool(helped.sum() >= WORTH_LENDING * needy.sum())
                needy = needy & ~helped

    def cross_kinks(self, places: tuple[int, ...]) -> None:
        """A kink that moves with a parameter leaves a minimum between each pair of points."""
        if len(self.given) <= MOST_SEARCHED_APART:
            sound = (self.fits["status"] == Status.OK) & ~self.replaced
            starts = _starts(self.job)
            for member in np.flatnonzero(sound).tolist():
                starts[member], self.rivals[member] = self._explore(member)
            self._try(starts, sound, least_gain=1e-6)
            return
        for place in places:
            params, cov = (self.fits[name].copy() for name in ("params", "cov"))
            with np.errstate(invalid="ignore", divide="ignore"):
                step = np.nan_to_num(cov[:, place] / np.sqrt(cov[:, place, place, None]))
            for distance in RIPPLES:
                starts = (params + distance * step)[:, : self.given.shape[1]]
                job, fits = self._from(starts, np.any(step != 0, axis=1))
                self._keep(job, fits, self._gain(fits) > 1e-6)

    def _try(
        self,
        starts: np.ndarray,
        members: np.ndarray,
        borrowed: bool = False,
        least_gain: float = CLEARLY_LOWER,
    ) -> np.ndarray:
        """Fit these members from other starts, and keep what is better. Returns where it was."""
        job, fits = self._from(starts, members)
        better = members & (fits["status"] == Status.OK)
        was_sound = self.fits["status"] == Status.OK
        gain = np.where(was_sound, self._gain(fits), np.inf)
        better &= gain > least_gain
        # A start may have been chosen to pick out one feature of several.
        chosen = was_sound & ~np.isnan(self.given).any(1)
        if job.model.mean is not None and np.any(better & (borrowed | chosen)):
            better &= doubts.fits_well(job, fits) | ~(borrowed | chosen)
            better &= ~doubts.examine(job, fits).rejected if borrowed else True
        self._keep(job, fits, better)
        self.replaced |= better & (gain > CLEARLY_LOWER)
        return better

    def _from(self, starts: np.ndarray, members: Any) -> tuple[Job, Fits]:
        starts = np.clip(starts, *self.job.bounds[..., : starts.shape[1]])
        job = _with_starts(self.job, np.where(members[:, None], starts, _starts(self.job)))
        return job, self._refit(job, members)

    def _refit(self, job: Job, members: np.ndarray) -> Fits:
        cold = np.where(members[:, None], np.nan, self.fits["theta"])
        return solve_all(job, self._run, self.fits | {"theta": cold}, members)

    def _gain(self, fits: Fits) -> np.ndarray:
        with np.errstate(invalid="ignore", divide="ignore"):
            return (self.fits["deviance"] - fits["deviance"]) / _unit(
                self.job, fits["deviance"], fits["dof"]
            )

    def _keep(self, job: Job, fits: Fits, where: np.ndarray) -> None:
        for name, values in self.fits.items():
            values[where] = fits[name][where]
        self.job = _with_starts(self.job, np.where(where[:, None], _starts(job), _starts(self.job)))

    def _explore(self, member: int) -> Best:
        job = replace(self.job.member(member), solver=None, single=False)
        with double_precision(), np.errstate(all="ignore"):
            explorer = Explorer(job, self.given[member])
            guesses = explorer.best_guesses(_starts(job))
            thetas = guesses.theta[explorer.is_near(guesses.cost)][:MOST_POLISHED]
            if len(thetas) < 2:
                return Best(explorer.natural(thetas[0]) if len(thetas) else _starts(job)[0], False)
            found: Any = _polish(job, thetas)
            sound, unit = found.status == Status.OK, _unit(job, found.deviance, found.dof).min()
            # A failure wins only if it is clearly lower; for a likelihood that would be a spike.
            handicap = CLOSE_RIVAL * unit if job.model.mean else 1e300
            order = np.argsort(np.nan_to_num(found.deviance, nan=np.inf) + handicap * ~sound)
            gaps = (found.deviance - found.deviance[order[0]]) / unit
            has_rival = np.any(
                sound & (gaps > 1e-4) & (gaps < CLOSE_RIVAL) & _apart(found, order[0])
            )
            best = (
                found.params[order[0], : thetas.shape[1]] if sound[order[0]] else thetas[order[0]]
            )
            return Best(explorer.natural(best), bool(has_rival))


def _polish(job: Job, thetas: np.ndarray) -> Optimum:
    """The real objective's minimum from each of these starts."""

    def from_start(theta: np.ndarray) -> Optimum:
        objective, sample = to_host(_with_starts(job, theta[None]).standardise(np.zeros(1, int), 1))
        cold, free = np.full_like(objective.lower, np.nan), np.full((1, len(job.names)), np.nan)
        inputs = Searches(objective, sample, cold, free, np.ones(1, bool), cold)
        return search_all(job, lambda _: inputs, 1, 1, FIT_TOLERANCE)

    return concatenate(list(map(from_start, thetas)))


def _apart(found: Optimum, best: int) -> np.ndarray:
    """Which minima lie outside the best one's own 95% range."""
    errors = np.sqrt(np.diag(found.cov[best]))
    return np.any(abs(found.params - found.params[best]) > 2 * errors + 1e-300, 1)


def _unit(job: Job, deviance: np.ndarray, dof: np.ndarray) -> Any:
    """The change in deviance at one standard error, judging by these minima."""
    form = job.model.form
    if not form.least_squares:
        return np.ones_like(deviance)
    return np.nan_to_num(deviance / dof, nan=np.inf).clip(1e-300 if form.estimates_noise else 1)


def _starts(job: Job) -> np.ndarray:
    """Shape (members, the function's parameters)."""
    model, count = job.model, len(job.dataset)
    values = {**model.options()["start"], **model.held}
    names = (model.mean or model).parameters.names
    return np.concatenate([np.reshape(values[name], (count, -1)) for name in names], 1)


def _with_starts(job: Job, starts: np.ndarray) -> Job:
    places, old = job.model.parameters.places, job.model.options()["start"]
    new = {name: starts[:, places[name]].reshape(value.shape) for name, value in old.items()}
    return replace(job, model=job.model.with_start(new))
