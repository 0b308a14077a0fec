"""The distribution of the true x: normal, or a mixture of normals.

Where it is fitted beside a line, its coordinates are the mean μ, then those of w², then the entries
of L below its unit diagonal, where its covariance is W = L diag(w²) Lᵀ. A mixture has each of those
for each component, and keeps the shares that x alone gave.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bootfit.core.objective import Coordinates
from bootfit.models.elementary import log, reciprocal
from bootfit.models.mixture import COMPONENTS, Mixture
from bootfit.models.noise import Outcome
from bootfit.models.rows import Row, add, average, dot
from bootfit.models.variance import Variance

#: As the true x narrows, the slope steepens along a valley that is straight only in log w.
WIDTH_GRAIN = 1e-4
#: A prior of this width holds a mixture's coordinates near those from x alone. It matters only
#: where components overlap, so that the data cannot tell them apart.
TETHER = 1.0


class Population(NamedTuple):
    #: One for each axis of x, if it is fitted.
    widths: tuple[Variance, ...] = ()
    #: Its mean and covariance, if it is not.
    held: tuple[Array, Array] | None = None
    #: Its components as x alone gives them, unless it is normal.
    mixture: Mixture | None = None
    #: Whether they may part; if not, the first stands for them all.
    apart: Array | None = None
    #: Their coordinates, and the widths of one row's share in their prior.
    from_x: Any = None
    tethers: Any = None

    @classmethod
    def fitted(cls, rows: Row, weights: Array, grain: Array, finer: float) -> Population:
        errors = (rows.cov.get((k, k), jnp.zeros_like(weights)) for k in range(len(rows.x)))
        return cls(tuple(Variance.beside(e, e == 0, weights, grain).finer(finer) for e in errors))

    @property
    def exists(self) -> bool:
        return bool(self.widths) or self.held is not None

    @property
    def is_variance(self) -> np.ndarray:
        """Which of its coordinates are those of a w², and so bounded below by 0."""
        d = len(self.widths)
        each = 1 if self.mixture is None else COMPONENTS
        return np.repeat([False, True, False], each * np.array([d, d, d * (d - 1) // 2]))

    def start(self, mean: Array, cov: Array) -> Array:
        """From the moments of the observed x."""
        return self.coordinates(mean, cov) if self.mixture is None else self.from_x

    def as_mixture(self, mixture: Mixture, apart: Array, rows: Row, weights: Array) -> Population:
        from_x = jax.vmap(self.coordinates, -1, 1)(mixture.means, mixture.covs).ravel()
        # These are 1 in scaled x, but unlike its scale they have derivatives.
        x = jnp.stack(rows.x)
        sd = jnp.sqrt(average((x - average(x, weights)) ** 2, weights)[:, 0])
        ratios = [sd[i] / sd[j] for i in range(len(x)) for j in range(i)]
        tethers = TETHER * jnp.repeat(jnp.stack([*sd, *jnp.ones_like(sd), *ratios]), COMPONENTS)
        tethers *= jnp.sqrt(weights.sum())
        return self._replace(mixture=mixture, apart=apart, from_x=from_x, tethers=tethers)

    def coordinates(self, mean: Array, cov: Array) -> Array:
        taus, columns = [], []
        for k, width in enumerate(self.widths):
            pivot = jnp.maximum(cov[k, k], jnp.finfo(cov.dtype).eps)
            taus.append(width.coordinate(pivot))
            columns.append(cov[k] / pivot)
            cov = cov - jnp.outer(columns[k], cov[k])
        below = [columns[j][i] for i in range(len(self.widths)) for j in range(i)]
        return jnp.stack([*mean, *taus, *below])

    def given_x(
        self, theta: Coordinates, row: Row, outcome: Outcome, with_residual: Sequence[Any]
    ) -> tuple[Outcome, Array]:
        """The outcome given the observed x if the true x is normal, and x's own deviance."""
        moments: Any = self.held
        if self.held is None and self.mixture is not None:
            means, covs = (
                jnp.moveaxis(jnp.array(part), 0, -1)
                for part in zip(*self._components(theta), strict=True)
            )
            moments = Mixture(self.mixture.shares, means, covs).moments()
        mean, cov = moments or (theta, self._cov(theta))
        return _conditioned(mean, cov, row, outcome, with_residual)

    def by_component(
        self, theta: Coordinates, row: Row, outcome: Outcome, with_residual: Sequence[Any]
    ) -> Iterator[tuple[Outcome, Array]]:
        """``given_x`` for each of the mixture's components, with its share in x's deviance."""
        assert self.mixture is not None
        for share, moments in zip(self.mixture.shares, self._components(theta), strict=True):
            given, x_deviance = _conditioned(*moments, row, outcome, with_residual)
            yield given, x_deviance - 2 * jnp.log(share)

    def tether(self, theta: Coordinates) -> Any:
        """One row's share in the deviance of the prior on a fitted mixture."""
        if self.apart is None:
            return 0.0
        holds = (self.apart | (k % COMPONENTS > 0) for k in range(len(theta)))
        offsets = [(at - self.from_x[k]) / self.tethers[k] for k, at in enumerate(theta)]
        return dot(holds, (offset * offset for offset in offsets))

    def _components(self, theta: Coordinates) -> Iterator[tuple[Any, Any]]:
        """Each one's mean and covariance."""
        assert self.mixture is not None
        for k in range(COMPONENTS):
            if self.apart is None:
                yield self.mixture.means[..., k], self.mixture.covs[..., k]
                continue
            pairs = zip(theta[k::COMPONENTS], theta[::COMPONENTS], strict=True)
            own = [jnp.where(self.apart, *pair) if k else pair[0] for pair in pairs]
            yield own[: len(self.widths)], self._cov(own)

    def _cov(self, theta: Coordinates) -> list[list[Any]]:
        d = len(self.widths)
        squares = [width.at(tau) for width, tau in zip(self.widths, theta[d:], strict=False)]
        below = iter(theta[2 * d :])
        factor = [[*(next(below) for _ in range(i)), 1.0, *[None] * (d - 1 - i)] for i in range(d)]
        weighted = [[dot([f], [s]) for f, s in zip(row, squares, strict=True)] for row in factor]
        return [[dot(a, b) for b in factor] for a in weighted]


def _conditioned(
    mean: Any, true_cov: Any, row: Row, outcome: Outcome, with_residual: Sequence[Any]
) -> tuple[Outcome, Array]:
    """Condition the residual on the observed x, one axis at a time; also x's own deviance.

    (x, r) is normal with mean (μ, 0) and Cov(x) = W + C. Working with r in place of y spares
    the cancellation of b²w² that would lose a steep line's scatter.
    """
    axes = range(len(row.x))
    cov = [{j: add(true_cov[i][j], row.error_cov(i, j)) for j in axes[i:]} for i in axes]
    offset = [row.x[k] - mean[k] for k in axes]
    shared = [0.0 if entry is None else entry for entry in with_residual]
    value, variance, x_deviance = outcome.residual, outcome.variance, None
    for k in axes:
        precision = reciprocal(cov[k][k])
        x_deviance = add(x_deviance, log(cov[k][k]) + offset[k] * offset[k] * precision)
        gain = shared[k] * precision
        value, variance = value - gain * offset[k], variance - gain * shared[k]
        for i in axes[k + 1 :]:
            factor = cov[k][i] * precision
            offset[i], shared[i] = (
                offset[i] - factor * offset[k],
                shared[i] - factor * shared[k],
            )
            for j in axes[i:]:
                cov[i][j] = cov[i][j] - factor * cov[k][j]
    return outcome.with_residual(value)._replace(variance=variance), jnp.asarray(x_deviance)
