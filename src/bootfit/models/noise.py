"""How a measurement y is distributed about its mean."""

import math
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import gammainc, gammaincc, gammaln, ndtri, xlogy
from jax.typing import ArrayLike

from bootfit.core.resample import poisson_quantile
from bootfit.errors import InputError
from bootfit.models.elementary import log, log1p, reciprocal, sqrt
from bootfit.models.tails import log_normal_cdf, mills_ratio


class Outcome(NamedTuple):
    """One row's y beside what the model expects of it."""

    y: Array
    mean: Array
    #: y − mean, which may be known more precisely than that difference.
    residual: Array
    #: Of the errors and the scatter together.
    variance: Array

    @property
    def z(self) -> Array:
        return self.residual * sqrt(reciprocal(self.variance))

    def with_residual(self, residual: Array) -> Outcome:
        return self._replace(mean=self.mean + (self.residual - residual), residual=residual)


class Noise:
    """Symmetric noise that is added to the mean, and scaled by the errors and the scatter.

    A subclass describes z = residual / √variance in ``log_density`` and ``log_cdf``, written with
    ``jax.numpy``. Everything else follows from those two.
    """

    #: Whether the noise is added to the mean. If not, it has no use for errors or a scatter.
    additive: ClassVar[bool] = True
    #: Whether large residuals are discounted, so that the likelihood may have several maxima.
    robust: ClassVar[bool] = True
    #: Whether y must be a whole number from 0 up.
    counts: ClassVar[bool] = False

    def log_density(self, z: Array) -> Array:
        raise NotImplementedError

    def log_cdf(self, z: Array) -> Array:
        """log P(Z < z)."""
        raise NotImplementedError

    @property
    def name(self) -> str:
        """A saved fit knows its noise by this, so a user's must not pass for one of ours."""
        name = type(self).__name__
        return f"custom {name}" if is_users(self) and name.lower() in BUILT_IN else name

    def variance(self, mean: Array, given: Array) -> Array:
        return given

    def deviance(self, outcome: Outcome) -> Array:
        """−2 log of the density, less ``constant`` and, for additive noise, log V."""
        return -2 * self.log_density(outcome.z)

    def constant(self, y: Array) -> ArrayLike:
        return 0.0

    def limit_deviance(self, outcome: Outcome, side: Array) -> Array:
        """−2 log of the chance of a value below y, or above it where ``side`` is −1."""
        return -2 * self.log_cdf(side * outcome.z)

    def squared_score(self, outcome: Outcome, side: ArrayLike) -> Array:
        """The row's share of χ²: the square of the normal value that is as improbable as z.

        A limit, where ``side`` is not 0, counts as the values beyond it would on average.
        """
        score = self._normal_score(outcome.z)
        return jnp.where(side == 0, score**2, 1 - side * score * mills_ratio(side * score))

    def pull(self, residual: Array, variance: Array) -> Array:
        """Half the deviance's derivative in the residual: r/V for normal noise."""
        return jax.grad(lambda r: self.deviance(Outcome(r, 0 * r, r, variance)) / 2)(residual)

    def weight(self, outcome: Outcome) -> Array:
        """How much the row counts beside a normal one, in a reweighted least-squares step."""
        z = jnp.maximum(abs(outcome.z), 1e-4)
        return self.pull(z, jnp.ones_like(z)) / z

    def tail_quantile(self, tail: Array) -> Array:
        """The z that is exceeded with the probability ``tail``, by bisection in its logarithm."""

        def halve(_: Array, ends: tuple[Array, Array]) -> tuple[Array, Array]:
            middle = (ends[0] + ends[1]) / 2
            beyond = self.log_cdf(-jnp.exp(middle)) > jnp.log(tail)
            return jnp.where(beyond, middle, ends[0]), jnp.where(beyond, ends[1], middle)

        return jnp.exp(lax.fori_loop(0, 40, halve, (0 * tail - 30, 0 * tail + 30))[0])

    def draw(self, outcome: Outcome, tail: Array, above: Array) -> Array:
        """A new z, from a probability under ½ and its side."""
        return jnp.where(above, 1, -1) * self.tail_quantile(tail)

    def _normal_score(self, z: Array) -> Array:
        tail = jnp.maximum(jnp.exp(self.log_cdf(-abs(z))), jnp.finfo(z.dtype).tiny)
        return -jnp.sign(z) * ndtri(tail)

    def _key(self) -> tuple[object, ...]:
        return type(self), *((name, np.asarray(v).tobytes()) for name, v in vars(self).items())

    # Compiled code is shared by noises that are equal.
    def __eq__(self, other: object) -> bool:
        return isinstance(other, Noise) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())


class Gaussian(Noise):
    """Normal noise: the deviance is r²/V."""

    robust = False

    def log_density(self, z: Array) -> Array:
        return -(z * z + self.constant(z)) / 2

    def log_cdf(self, z: Array) -> Array:
        return log_normal_cdf(z)

    def deviance(self, outcome: Outcome) -> Array:
        return outcome.residual * outcome.residual * reciprocal(outcome.variance)

    def constant(self, y: Array) -> float:
        return math.log(2 * math.pi)

    def weight(self, outcome: Outcome) -> Array:
        return jnp.ones_like(outcome.residual)

    def tail_quantile(self, tail: Array) -> Array:
        return -ndtri(tail)

    def _normal_score(self, z: Array) -> Array:
        return z


class StudentT(Noise):
    """Student's t with 4 degrees of freedom, whose tails have closed forms: ``robust=True``."""

    def log_density(self, z: Array) -> Array:
        return -(5 * jnp.log1p(z * z / 4) + self.constant(z)) / 2

    def log_cdf(self, z: Array) -> Array:
        # P = u² (3 − u) / 4 with u = 1 + z / √(z² + 4), rearranged for z < 0 so nothing cancels.
        root = jnp.sqrt(z**2 + 4)
        u = jnp.where(z < 0, 4 / (root * (root - jnp.where(z < 0, z, 0))), 1 + z / root)
        return log(u**2 * (3 - u) / 4)

    def deviance(self, outcome: Outcome) -> Array:
        return 5 * log1p(outcome.residual * outcome.residual * reciprocal(outcome.variance) / 4)

    def constant(self, y: Array) -> float:
        return -2 * math.log(3 / 8)

    def tail_quantile(self, tail: Array) -> Array:
        root = jnp.sqrt(4 * tail * (1 - tail))
        return 2 * jnp.sqrt(jnp.maximum(jnp.cos(jnp.arccos(root) / 3) / root - 1, 0))


class Poisson(Noise):
    """Counts: the deviance is 2 (μ − y + y log(y/μ)), and NaN for a negative mean μ."""

    additive, robust, counts = False, False, True

    def variance(self, mean: Array, given: Array) -> Array:
        return jnp.maximum(mean, jnp.finfo(mean.dtype).tiny ** 0.25)

    def deviance(self, outcome: Outcome) -> Array:
        y, mean, seen = outcome.y, outcome.mean, outcome.y > 1e-9
        ratio = jnp.where(seen, y, 1) / jnp.where(seen, mean, 1)
        return jnp.where(mean < 0, jnp.nan, 2 * (mean - y + y * log(ratio)))

    def constant(self, y: Array) -> Array:
        return 2 * (gammaln(y + 1) + y - xlogy(y, y))

    def limit_deviance(self, outcome: Outcome, side: Array) -> Array:
        """A limit includes its own count."""
        y, mean = lax.stop_gradient(outcome.y), outcome.mean
        at_most = gammaincc(y + 1, jnp.where(side > 0, mean, y + 1))
        at_least = gammainc(jnp.maximum(y, 1), jnp.where((side < 0) & (y > 0), mean, y + 1))
        return -2 * jnp.log(jnp.where(side > 0, at_most, jnp.where(y > 0, at_least, 1)))

    def squared_score(self, outcome: Outcome, side: ArrayLike) -> Array:
        """Pearson's. That of a mean under 1 is far from χ², so it counts as its average, 1."""
        return jnp.where((outcome.mean < 1) | (side != 0), 1, outcome.z**2)

    def weight(self, outcome: Outcome) -> Array:
        return jnp.ones_like(outcome.residual)

    def draw(self, outcome: Outcome, tail: Array, above: Array) -> Array:
        count = poisson_quantile(jnp.where(above, -1, 1) * ndtri(tail), outcome.mean)
        return (count - outcome.mean) / jnp.sqrt(outcome.variance)


class Unavailable(Noise):
    """Stands in for a user's noise in a fit that was loaded without it."""

    def __init__(self, name: str) -> None:
        self._name = name

    @property
    def name(self) -> str:
        return self._name


BUILT_IN = {"gaussian": Gaussian(), "normal": Gaussian(), "poisson": Poisson()}


def is_users(noise: Noise | None) -> bool:
    return noise is not None and type(noise) not in (Gaussian, StudentT, Poisson)


def choose_noise(noise: str | Noise, robust: bool) -> Noise:
    """The noise that the options ``noise`` and ``robust`` ask for."""
    if not isinstance(robust, bool | np.bool_):
        raise InputError(f"robust must be True or False; got {robust!r}")
    chosen = BUILT_IN.get(noise.lower()) if isinstance(noise, str) else noise
    if not isinstance(chosen, Noise):
        raise InputError(f'noise must be "gaussian", "poisson" or a models.Noise; got {noise!r}')
    if robust and chosen != Gaussian():
        raise InputError(
            f"robust=True means Student-t noise, so it cannot go with {chosen.name} noise"
        )
    return StudentT() if robust else chosen
