"""Fitting and resampling groups that share parameters.

Once the joint optimum is found, what the other groups say of the shared values becomes each
group's prior on them. Every group is then an ordinary fit with the joint answer and covariance.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bootfit.batch import programs
from bootfit.batch.chunks import concatenate, pad_lanes, select
from bootfit.batch.devices import CPU_POINTS, double_precision, to_host
from bootfit.batch.job import Job
from bootfit.batch.run import Block, Results
from bootfit.core.data import Sample
from bootfit.core.joint import Joint, Shared, solve_joint
from bootfit.core.newton import FIT_TOLERANCE
from bootfit.core.objective import Objective
from bootfit.core.optimum import Optimum, describe
from bootfit.core.resample import Design, draw
from bootfit.core.search import Minimum
from bootfit.core.status import Status
from bootfit.core.sums import expand
from bootfit.inputs.shapes import split

#: Distance from a replicate's or a profile's optimum at which to stop, in standard errors.
GOAL = 1e-4
CHUNKS_PER_BLOCK = 8


@dataclass(frozen=True)
class JointProblem:
    """A job's groups, gathered once for any number of joint solves."""

    job: Job
    #: For each member, the θ at which any reference point is held.
    references: np.ndarray | None = None

    @cached_property
    def places(self) -> tuple[int, ...]:
        return tuple(sorted(map(self.job.names.index, self.job.shared)))

    @cached_property
    def groups(self) -> list[np.ndarray]:
        """The members, in parts that share a padded size."""
        return list(self.job.kinds())

    @cached_property
    def order(self) -> np.ndarray:
        return np.concatenate(self.groups)

    @cached_property
    def parts(self) -> Any:
        pieces = defaultdict(list)
        with double_precision():
            for members, width in self.job.chunks():
                chunk = select(to_host(self.job.samples.of(members, width)), slice(len(members)))
                pieces[self.job.kind_of[members[0]]].append(chunk)
        parts = list(map(concatenate, pieces.values()))
        if self.references is None:
            return tuple(parts)
        each = zip(parts, self.groups, strict=True)
        return tuple((o.referred_to(self.references[members]), s) for (o, s), members in each)

    def shared(self, params: np.ndarray) -> Shared:
        """Their start, as the median of ``params``, and their bounds."""
        lower, upper = (bound[0, list(self.places)] for bound in self.job.bounds)
        values, typical = np.nanmedian(params[:, list(self.places)], 0), np.float64(1)
        if self._shares_scatter:
            each = [o.scatter.typical * o.mean.scale[:, -1] ** 2 for o, _ in self.parts]
            typical = np.nanmedian(np.concatenate(each))
            values[-1] = np.log1p(values[-1] ** 2 / typical)
        return Shared(values, lower, upper, typical)

    def pinned(self, shared: Shared, index: int, value: float) -> Shared:
        if self._shares_scatter and index == self.places[-1]:
            value = np.log1p(value**2 / shared.typical)
        here = np.equal(self.places, index)
        values, lower, upper = (np.where(here, value, part) for part in shared[:3])
        return Shared(values, lower, upper, shared.typical)

    def solve(self, warm: np.ndarray, shared: Shared, goal: float = GOAL) -> Joint:
        lanes = select((warm[self.order], shared, np.float64(goal)), None)
        common = (self.job.require_function(), self.parts)
        with double_precision():
            found = self.job.placement.launch(_solve, common, lanes, places=self.places)
        back = np.argsort(self.order)
        found = select(to_host(found), 0)
        return Joint(found.shared, *(a[back] if np.ndim(a) else a for a in found[1:]))

    def priors_from_others(self, found: Joint, shared: Shared) -> tuple[np.ndarray, np.ndarray]:
        """For each group, F and d: |F params − d|² is the others' deviance to second order."""
        gradient, curvature = (np.sum(a, 0) - a for a in (found.gradient, found.curvature))
        values = found.shared.copy()
        if self.job.model.form.has_reference:  # the information in an estimating equation
            variance = np.nan_to_num(np.sum(found.variance, 0) - found.variance)
            curvature = np.swapaxes(curvature, 1, 2) @ np.linalg.pinv(variance) @ curvature
        if self._shares_scatter:
            total = shared.typical * np.exp(values[-1])
            values[-1] = np.sqrt(shared.typical * np.expm1(values[-1]))
            slopes = np.r_[np.ones(len(values) - 1), 2 * values[-1] / total]
            curvature = curvature * slopes * slopes[:, None]
            curvature[:, -1, -1] += gradient[:, -1] * 2 * (total - 2 * values[-1] ** 2) / total**2
            gradient = gradient * slopes
        gradient, curvature = np.nan_to_num(gradient), np.nan_to_num(curvature)
        units = np.sqrt(abs(np.diagonal(curvature, axis1=1, axis2=2)))
        units = np.where(units > 0, units, 1)
        bends, axes = np.linalg.eigh(curvature / units[:, None] / units[..., None] / 2)
        roots = np.sqrt(np.where(bends > 1e-14, bends, 0))
        factor = roots[..., None] * np.swapaxes(axes, 1, 2) * units[:, None]
        offsets = np.einsum("gik,gi->gk", axes, gradient / units) / np.where(
            roots > 0, 2 * roots, np.inf
        )
        design = np.zeros((*factor.shape[:2], len(self.job.names)))
        design[..., list(self.places)] = factor
        return design, factor @ values - offsets

    @property
    def _shares_scatter(self) -> bool:
        return self.job.model.form.has_scatter and "scatter" in self.job.shared


def solve_together(job: Job, apart: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The joint fit as every group's own, starting from their fits ``apart``."""
    problem, form = JointProblem(job), job.model.form
    starts = apart["params"]
    if np.isnan(starts).all():
        starts = job.map(lambda *chunk: job.at(_first_start, apart["theta"], *chunk))
    shared = problem.shared(np.r_[starts, np.zeros((int(np.isnan(starts).all()), starts.shape[1]))])
    found = problem.solve(apart["theta"], shared, FIT_TOLERANCE)
    design, centres = problem.priors_from_others(found, shared)
    each = replace(job, others=(design, centres))
    optima = each.map(lambda *chunk: each.at(_described, found.theta, *chunk))

    status = np.where(found.status == Status.OK, optima.status, found.status).astype(np.uint8)
    ok, places = status == Status.OK, list(problem.places)
    used = np.isin(found.status, (Status.OK, Status.SINGULAR))
    shares_scatter = form.has_scatter and "scatter" in job.shared
    dof = found.dof[used].sum() - len(places) + shares_scatter
    if dof <= 0:
        status[ok], ok, dof = Status.TOO_FEW_POINTS, ok & False, np.nan
    dispersion = found.deviance / dof if form.estimates_noise else 1.0
    scatters = (
        form.has_scatter
        and "scatter" not in job.model.held
        and (1 if shares_scatter else used.sum())
    )
    totals = {
        "deviance": found.deviance,
        "dispersion": dispersion,
        "dof": dof,
        "n": found.n[used].sum(),
    }
    totals["n_parameters"] = totals["n"] - dof + scatters
    fits = {name: np.array(getattr(optima, name), apart[name].dtype) for name in apart}
    fits |= {name: np.full(len(ok), value, float) for name, value in totals.items()}
    fits["cov"], fits["theta_cov"] = dispersion * fits["cov"], dispersion * fits["theta_cov"]
    # The groups agree on the shared values and their errors to rounding; make that exact.
    first = ok.argmax()
    fits["params"][:, places] = fits["params"][first, places]
    fits["cov"][:, places, places] = fits["cov"][first, places, places]
    for values in fits.values():
        values[~ok] = np.nan if values.dtype.kind == "f" else 0
    return fits | {"status": status, "others_design": design, "others_centres": centres}


@dataclass(frozen=True)
class JointReplicates:
    """Each replicate resamples every group, and fits them together."""

    problem: JointProblem
    fits: Mapping[str, np.ndarray]
    #: For each part: the design of each group's resampling, and its key.
    draws: tuple[tuple[Design, np.ndarray], ...]

    @cached_property
    def lanes(self) -> int:
        rows = int(self.problem.job.dataset.sizes.sum())
        return max(CPU_POINTS // rows, 1) * len(self.problem.job.placement.devices)

    def blocks(self, n: int) -> Iterator[Block]:
        count = len(self.problem.order)
        for numbers in split(np.arange(n), self.lanes * CHUNKS_PER_BLOCK):
            yield (numbers[:, None] * count + np.arange(count)).ravel(), self._solve

    def _solve(self, items: np.ndarray) -> Results:
        problem, job = self.problem, self.problem.job
        number, member = np.divmod(items, len(problem.order))
        numbers, row = np.unique(number, return_inverse=True)
        failed = self.fits["status"] != Status.OK
        parts = tuple(
            (
                replace(
                    objective,
                    status=np.where(failed, Status.BAD_INPUT, 0).astype(np.int32)[members],
                ),
                sample,
            )
            for (objective, sample), members in zip(problem.parts, problem.groups, strict=True)
        )
        thetas = [self.fits["theta"][members] for members in problem.groups]
        common = (
            job.require_function(),
            parts,
            thetas,
            self.draws,
            problem.shared(self.fits["params"]),
        )
        launch = job.placement.launch
        chunks = [
            launch(_replicates, common, pad_lanes(chunk, self.lanes), places=problem.places)
            for chunk in split(numbers.astype(np.uint32), self.lanes)
        ]
        theta, params, status = select(
            concatenate(to_host(chunks)), (row, np.argsort(problem.order)[member])
        )
        status = np.where(failed[member], self.fits["status"][member], status)
        ok = (status == Status.OK)[:, None]
        theta = theta[:, : params.shape[1]]
        return {
            "theta": np.where(ok, theta, np.nan),
            "params": np.where(ok, params, np.nan),
            "status": status,
        }


def _with_function(parts: Any, functions: programs.Functions) -> Any:
    """``solve_joint`` maps over every leaf, so each group gets the function's arrays."""

    def attach(objective: Objective, sample: Sample) -> Any:
        return jax.vmap(lambda one: one.with_function(functions.double))(objective), sample

    return tuple(attach(*part) for part in parts)


def _solve(common: Any, lanes: Any, *, places: tuple[int, ...]) -> Joint:
    functions, parts = common
    found = solve_joint(_with_function(parts, functions), places, *select(lanes, 0))
    return jax.tree.map(lambda a: jnp.asarray(a)[None], found)


def _replicates(common: Any, numbers: Array, *, places: tuple[int, ...]) -> tuple[Array, ...]:
    functions, parts, thetas, draws, shared = common
    parts = _with_function(parts, functions)

    def one(number: Array) -> tuple[Array, ...]:
        def resampled(
            objective: Objective, sample: Sample, theta: Array, design: Design, key: Array
        ) -> Sample:
            return draw(key, number, design, objective, theta, sample).applied_to(sample)

        new = tuple(
            (objective, jax.vmap(resampled)(objective, sample, theta, *own))
            for (objective, sample), theta, own in zip(parts, thetas, draws, strict=True)
        )
        found = solve_joint(new, places, jnp.concatenate(thetas), shared, GOAL)
        return found.theta, found.params, found.status

    return jax.vmap(one)(numbers)


def _first_start(objective: Objective, _: Array, sample: Sample, __: Array) -> Array:
    return objective.params(objective.starts(sample)[0])


def _described(objective: Objective, theta: Array, sample: Sample, _: Array) -> Optimum:
    """With the errors as given: a noise that is estimated is pooled afterwards."""
    objective = replace(objective, form=objective.form._replace(estimates_noise=False))
    at = expand(objective, theta, sample, gauss_newton=objective.form.gauss_newton_search)
    verdict, spike = objective.judge(theta, at.curvature)
    found = Minimum(theta, at, jnp.int32(verdict), jnp.asarray(spike), jnp.asarray(jnp.inf))
    return describe(objective, sample, found)
