"""The adjusted x: where on a curve a point with errors on every axis most probably lies."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from bootfit.core.data import choose
from bootfit.core.linalg import solve_free
from bootfit.core.objective import Coordinates
from bootfit.models.mean import ScaledMean
from bootfit.models.rows import Row, dot

MOST_STEPS = 40
#: A step this short, in the x errors, leaves one of Newton's enough to finish.
SHORT_STEP = 1e-4
#: More last steps than this go in a loop, or their derivatives would take minutes to compile.
MOST_UNLOOPED = 2


class _Point(NamedTuple):
    """All in units of the x errors, from the observed x."""

    shift: Array
    #: To the nearest point of the curve's tangent here.
    step: Array
    #: The squared distance from the observed point, times y's variance.
    distance: Array


class _Curve(NamedTuple):
    mean: ScaledMean
    theta: Coordinates
    row: Row
    y_variance: Any

    @property
    def errors(self) -> dict[int, Array]:
        variances = {k: v for (k, j), v in self.row.cov.items() if k == j < len(self.row.x)}
        return {k: jnp.sqrt(jnp.where(v > 0, v, 1)) * (v > 0) for k, v in variances.items()}

    def x(self, shift: Array) -> tuple[Array, ...]:
        moves = {k: error * shift[i] for i, (k, error) in enumerate(self.errors.items())}
        return tuple(x + moves[k] if k in moves else x for k, x in enumerate(self.row.x))

    def at(self, shift: Array) -> _Point:
        x = self.x(shift)
        gap, every = self.row.y - self.mean.value(self.theta, x), self.mean.slopes(self.theta, x)
        slopes = [every[k] * error for k, error in self.errors.items()]
        pull = (gap + dot(slopes, shift)) / (self.y_variance + dot(slopes, slopes))
        distance = gap * gap + self.y_variance * dot(shift, shift)
        return _Point(shift, jnp.stack(slopes) * pull - shift, distance)


def adjusted_x(
    mean: ScaledMean, theta: Coordinates, row: Row, y_variance: Any, order: int
) -> tuple[Array, ...]:
    """The x that minimises the distance to the point in its errors, descending from its own x."""
    curve = _Curve(mean, theta, row, y_variance)
    still = lax.stop_gradient(curve)
    found = _descend(still)

    # Newton's last steps carry the derivatives, to one more ``order`` each.
    bends = -jax.jacfwd(lambda shift: still.at(shift).step)(found.shift)
    sound = _is_short(found.step) & jnp.all(jnp.diag(bends) > 1e-3)
    bends = jnp.where(sound, bends, jnp.eye(len(bends), dtype=bends.dtype))

    def polish(_: Any, shift: Array) -> Array:
        step = jnp.where(sound, curve.at(shift).step, 0)
        if len(step) == 1:
            return shift + step / bends[0]
        return shift + solve_free(bends, step[:, None])[0][:, 0]

    return curve.x(lax.fori_loop(0, order, polish, found.shift, unroll=order <= MOST_UNLOOPED))


def _descend(curve: _Curve) -> _Point:
    """Gauss–Newton steps, each stretched by what the last one showed of the curve's bend."""

    def go_on(state: tuple[Array, _Point, Array]) -> Array:
        count, point, stretch = state
        return (count < MOST_STEPS) & ~_is_short(stretch.clip(max=1) * point.step, 0.1)

    def advance(state: tuple[Array, _Point, Array]) -> tuple[Array, _Point, Array]:
        count, point, stretch = state
        tried = curve.at(point.shift + stretch * point.step)
        nearer = tried.distance < point.distance
        nearer |= _is_short(point.step, 10) & (abs(tried.step).sum() < abs(point.step).sum())
        used_up = 1 - dot(tried.step, point.step) / dot(point.step, point.step)
        secant = stretch / jnp.maximum(used_up, 0.25)
        return count + 1, choose(nearer, tried, point), jnp.where(nearer, secant, stretch / 4)

    origin = curve.at(jnp.zeros(len(curve.errors), curve.row.y.dtype))
    return lax.while_loop(go_on, advance, (jnp.int32(0), origin, jnp.ones_like(curve.row.y)))[1]


def _is_short(step: Array, factor: float = 1.0) -> Array:
    """True for NaN too, which no further step would mend."""
    least = max(SHORT_STEP, 10 * float(jnp.finfo(step.dtype).eps) ** 0.5)
    return ~(abs(step).sum() > factor * least)
