"""The programs that draw replicates and refine them. Only their results leave the device."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from bootfit.batch.programs import Functions, lane_axes, widen
from bootfit.core.data import Sample, cast, choose
from bootfit.core.lanes import Lanes
from bootfit.core.objective import Objective
from bootfit.core.refine import Neighbourhood, Refined, refine
from bootfit.core.resample import OF_ROWS, Change, Design, draw
from bootfit.core.status import Status
from bootfit.core.taylor import expand_rows, pays

#: Once no more than this share of a chunk is unsettled, the other lanes take new replicates.
REFILL_AT = 0.1


class Members(NamedTuple):
    """What the replicates of some fits are drawn from."""

    objective: Objective
    sample: Sample
    theta: Any
    #: The standard errors of θ, and the status of the fit itself.
    errors: Any
    status: Any
    design: Design
    key: Any


class Span(NamedTuple):
    """For each device, a run of items: item k is replicate k // M of member k % M."""

    first: Any
    count: Any
    n_members: Any
    #: The user's own picks for each item, or None to draw them.
    picks: Any


class Outcome(NamedTuple):
    """θ and the parameters are NaN unless the status is ``OK``."""

    theta: Any
    params: Any
    status: Any


class _Pool(NamedTuple):
    #: How many items have been given a lane, and the one that each lane holds.
    taken: Array
    items: Array
    state: Refined
    outcome: Outcome


def refine_span(
    shared: tuple[Functions, Members], span: Span, *, width: int, most: int, single: bool
) -> Outcome:
    """Refine up to ``most`` items in ``width`` lanes. What needs a search is ``UNFINISHED``."""
    (functions, table), span = shared, jax.tree.map(lambda leaf: leaf[0], span)
    alone, dtype = len(table.theta) == 1, jnp.float32 if single else jnp.float64
    axis, n_rows = None if alone else 0, table.sample.weights.shape[1]
    first = _of(table, 0)

    def narrowed(members: Members, sample: Sample) -> tuple[Objective, Sample, Array, Array]:
        objective, *rest = cast((members.objective, sample, members.theta, members.errors), dtype)
        return objective.with_function(functions[single]), *rest  # type: ignore[return-value]

    def begin(members: Members, real: Array) -> Refined:
        status = jnp.where(members.status == Status.OK, Status.UNFINISHED, members.status)
        theta = jnp.broadcast_to(members.theta, (width, len(first.theta))).T.astype(dtype)
        status = jnp.where(real, status, Status.BAD_INPUT).astype(jnp.int32)
        return Refined.at(first.objective, n_rows, theta, status)

    def refill(pool: _Pool) -> _Pool:
        idle = ~pool.state.unsettled
        items = jnp.where(idle, pool.taken + jnp.cumsum(idle, dtype=jnp.int32) - 1, pool.items)
        taken, number, members = pool.taken + idle.sum(dtype=jnp.int32), span.first + items, first
        if not alone:
            members = _of(table, lax.rem(number, span.n_members))
            number = lax.div(number, span.n_members)
        picks = None if span.picks is None else span.picks[items]
        changes = jax.vmap(partial(_draw, functions), (axis, 0, 0))(members, number, picks)
        own_axes = None if alone else lane_axes(members.objective)
        lanes = Lanes(width, own_axes, changes.axes(members.sample, axis))
        objective, sample, *centre = narrowed(members, changes.applied_to(members.sample))
        around = Neighbourhood(*(jnp.atleast_2d(values).T for values in centre))
        state = choose(idle, begin(members, items < span.count), pool.state)
        leave = jnp.where(taken < span.count, REFILL_AT, 0)
        state = refine(objective, sample, state, lanes, taylor, around, leave)

        theta = widen(state.theta.T, members.objective)
        params = jax.vmap(lambda own, at: own.params(at), (axis, 0))(members.objective, theta)
        ok = (state.status == Status.OK)[:, None]
        theta, params = (jnp.where(ok, values, jnp.nan) for values in (theta, params))
        found = Outcome(theta, params, state.status.astype(jnp.uint8))
        return _Pool(taken, items, state, jax.tree.map(partial(_put, items), pool.outcome, found))

    taylor = None
    if alone and table.design.method in OF_ROWS:
        whole = narrowed(first, first.sample)
        taylor = expand_rows(*whole) if pays(whole[0], n_rows) else None
    sizes = len(first.theta), first.objective.parameters.size
    empty = Outcome(
        jnp.zeros((most, sizes[0])), jnp.zeros((most, sizes[1])), jnp.zeros(most, jnp.uint8)
    )
    nobody = jnp.zeros(width, jnp.int32)
    pool = _Pool(jnp.int32(0), nobody, begin(first, nobody > 0), empty)
    outcome = lax.while_loop(lambda pool: pool.taken < span.count, refill, pool).outcome
    return jax.tree.map(lambda leaf: leaf[None], outcome)


def resample(shared: tuple[Functions, Members], lanes: Any) -> tuple[Objective, Sample]:
    """The objective and sample of each lane's member, replicate number and picks."""
    functions, table = shared

    def one(member: Array, number: Array, picks: Array | None) -> tuple[Objective, Sample]:
        own = _of(table, member)
        return own.objective, _draw(functions, own, number, picks).applied_to(own.sample)

    return jax.vmap(one)(*lanes)


def _draw(functions: Functions, member: Members, number: Array, picks: Array | None) -> Change:
    objective = member.objective.with_function(functions.double)
    return draw(member.key, number, member.design, objective, member.theta, member.sample, picks)


def _of(table: Members, index: Any) -> Members:
    return jax.tree.map(lambda leaf: leaf[index], table)


def _put(items: Array, column: Array, values: Array) -> Array:
    return column.at[items].set(
        values, mode="drop", unique_indices=True, wrap_negative_indices=False
    )
