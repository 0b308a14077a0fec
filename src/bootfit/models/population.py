"""The normal distribution of the true x, which the marginal likelihood fits beside a line.

Its coordinates are the mean μ, then those of w², then the entries of L below its unit diagonal,
where its covariance is W = L diag(w²) Lᵀ.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from bootfit.core.objective import Coordinates
from bootfit.models.noise import Outcome
from bootfit.models.rows import Row, add, dot
from bootfit.models.variance import Variance

#: As the true x narrows, the slope steepens along a valley that is straight only in log w.
WIDTH_GRAIN = 1e-4


class NormalPopulation(NamedTuple):
    #: One for each axis of x; none if x has no errors, or another likelihood is used.
    widths: tuple[Variance, ...] = ()

    @classmethod
    def beside(cls, rows: Row, weights: Array, grain: Array) -> "NormalPopulation":
        errors = (rows.cov.get((k, k), jnp.zeros_like(weights)) for k in range(len(rows.x)))
        return cls(
            tuple(Variance.beside(e, e == 0, weights, grain).finer(WIDTH_GRAIN) for e in errors)
        )

    @property
    def is_variance(self) -> np.ndarray:
        """Which of its coordinates are those of a w², and so bounded below by 0."""
        d = len(self.widths)
        return np.repeat([False, True, False], [d, d, d * (d - 1) // 2])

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
    ) -> tuple[Outcome, Array | None]:
        """Condition the residual on the observed x, one axis at a time; also x's own deviance.

        (x, r) is normal with mean (μ, 0) and Cov(x) = W + C. Working with r in place of y spares
        the cancellation of b²w² that would lose a steep line's scatter.
        """
        axes, true_cov = range(len(self.widths)), self._cov(theta)
        cov = [[add(true_cov[i][j], row.error_cov(i, j)) for j in axes] for i in axes]
        offset = [row.x[k] - theta[k] for k in axes]
        shared = [0.0 if entry is None else entry for entry in with_residual]
        value, variance, x_deviance = outcome.residual, outcome.variance, None
        for k in axes:
            precision = 1 / cov[k][k]
            x_deviance = add(x_deviance, jnp.log(cov[k][k]) + offset[k] * offset[k] * precision)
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
        return outcome.with_residual(value)._replace(variance=variance), x_deviance

    def _cov(self, theta: Coordinates) -> list[list[Any]]:
        d = len(self.widths)
        squares = [width.at(tau) for width, tau in zip(self.widths, theta[d:], strict=False)]
        below = iter(theta[2 * d :])
        factor = [[*(next(below) for _ in range(i)), 1.0, *[None] * (d - 1 - i)] for i in range(d)]
        weighted = [[dot([f], [s]) for f, s in zip(row, squares, strict=True)] for row in factor]
        return [[dot(a, b) for b in factor] for a in weighted]
