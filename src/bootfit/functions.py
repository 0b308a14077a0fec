"""Line shapes that JAX lacks, for use in your own models. Each has an area of 1."""

from functools import cache, reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

__all__ = ["erfcx", "faddeeva", "gaussian", "lorentzian", "voigt"]

#: Terms of Weideman's (1994) series, which is then right to about 1e-14.
_TERMS = 40
_SCALE = (_TERMS / 2**0.5) ** 0.5


def gaussian(x: ArrayLike, sigma: ArrayLike) -> Array:
    """The normal density about 0."""
    return jnp.exp(-jnp.square(jnp.divide(x, sigma)) / 2) / jnp.sqrt(2 * np.pi * jnp.square(sigma))


def lorentzian(x: ArrayLike, gamma: ArrayLike) -> Array:
    """With the half-width ``gamma`` at half its height."""
    return jnp.sqrt(jnp.square(gamma)) / np.pi / (jnp.square(x) + jnp.square(gamma))


def voigt(x: ArrayLike, sigma: ArrayLike, gamma: ArrayLike) -> Array:
    """A ``gaussian`` convolved with a ``lorentzian``, as ``scipy.special.voigt_profile``.

    Examples
    --------
    >>> bootfit.fit_curve(lambda x, a, c, s, g: a * voigt(x - c, s, g), x, y)
    """
    width = jnp.sqrt(2 * jnp.square(sigma))
    return faddeeva((x + 1j * jnp.abs(gamma)) / width).real / (width * np.pi**0.5)


def erfcx(x: ArrayLike) -> Array:
    """exp(x²) erfc(x), which unlike that product stays finite for a large x."""
    x = jnp.asarray(x) * 1.0
    size, below = jnp.where(x < 0, -x, x), jnp.where(x < 0, x, 0)
    scaled = faddeeva(1j * size).real
    return jnp.where(x < 0, 2 * jnp.exp(below**2) - scaled, scaled)


def faddeeva(z: ArrayLike) -> Array:
    """exp(−z²) erfc(−iz), for Im z ≥ 0."""
    below = 1 / (_SCALE - 1j * jnp.asarray(z))
    ratio = 2 * _SCALE * below - 1
    series = _series(ratio, 0)
    return (2 * series * below + np.pi**-0.5) * below


@cache
def _coefficients(order: int) -> list[float]:
    """Of the series' derivative of this order, highest first."""
    t = _SCALE * np.tan(np.arange(-2 * _TERMS + 1, 2 * _TERMS) * np.pi / (4 * _TERMS))
    samples = np.r_[0, np.exp(-(t**2)) * (_SCALE**2 + t**2)]
    terms = np.fft.fft(np.fft.fftshift(samples)).real / (4 * _TERMS)
    return np.polyder(terms[_TERMS:0:-1], order).tolist()


def _horner(ratio: Array, order: int) -> Array:
    return reduce(lambda so_far, term: so_far * ratio + term, _coefficients(order), 0 * ratio)


# Differentiating the terms one by one would take far longer to compile.
_series = jax.custom_jvp(_horner, nondiff_argnums=(1,))
_series.defjvp(lambda k, at, along: (_series(at[0], k), _series(at[0], k + 1) * along[0]))
