"""The coordinate in which a fitted variance is solved."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

#: The longest step in τ: a factor of 20 in total variance.
REACH = 3.0


class Variance(NamedTuple):
    """σ² = least + typical (eᵗ − 1), for τ ≥ 0, where ``typical`` is the size of the errors.

    τ is about the log of the total variance, in which the deviance is nearly convex. Unlike
    that in σ, its gradient does not vanish at σ = 0, so a saddle cannot pass for a minimum.
    """

    typical: Array
    #: Keeps the likelihood finite where a row has no error; otherwise 0.
    least: Array

    @classmethod
    def beside(cls, errors: Array, unaided: Array, weights: Array, grain: Array) -> Variance:
        """The coordinate for rows with error variances ``errors``.

        ``unaided`` marks rows whose error can vanish, and ``grain`` is the data's rounding.
        """
        limits = jnp.finfo(weights.dtype)
        known = jnp.where(errors > 0, weights, 0)
        typical = jnp.exp(
            jnp.sum(known * jnp.log(jnp.where(errors > 0, errors, 1)))
            / (known.sum() + (known.sum() == 0))
        )
        least = jnp.where(jnp.any(unaided & (weights > 0)), limits.eps**0.65 * typical, 0)
        floor = jnp.maximum(grain**2, limits.tiny**0.25)
        any_known = known.sum() > 0
        return cls(jnp.where(any_known, typical, floor), jnp.where(any_known, least, floor))

    def finer(self, factor: float) -> Variance:
        """The coordinate that stays logarithmic down to ``factor`` times the typical variance."""
        return self._replace(typical=jnp.where(self.without_errors, 1, factor) * self.typical)

    @property
    def without_errors(self) -> Array:
        return self.least == self.typical

    def at(self, tau: Array) -> Array:
        return self.least + self.typical * jnp.expm1(tau)

    def sd(self, tau: Array) -> Array:
        """σ, which is exactly 0 on the bound, with a derivative of 0 there."""
        return jnp.where(tau > 0, jnp.sqrt(self.at(jnp.where(tau > 0, tau, 1))), 0)

    def coordinate(self, variance: Array) -> Array:
        return jnp.log1p(jnp.maximum(variance - self.least, 0) / self.typical)

    def sd_variance_at_zero(self, gradient: Array) -> Array:
        """2 / (∂²D/∂σ²) at σ = 0, from the gradient in τ."""
        return self.typical / abs(gradient)

    def is_spike(self, precision: Array) -> Array:
        """Whether Σ 1/V is so large that one error-free row must be sitting on the floor."""
        return ~self.without_errors & (self.least * precision > 1e-2)
