"""Each point's influence on the slope, as one gradient in the weights."""

import jax
import numpy as np

from bootfit import core, models

rng = np.random.default_rng(1)
x = np.linspace(-15, 15, 50) + rng.normal(size=50)
y = x + 2 * rng.normal(size=50)
y[47] -= 9


@jax.jit
@jax.value_and_grad
def slope(weights):
    data = core.Data(x=x, y=y, xerr=1.0, yerr=1.0, weights=weights)
    return core.solve(models.Line(), data).params["slope"]


estimate, influence = slope(np.ones(50))
worst = int(np.argmax(abs(influence)))
without, _ = slope(1.0 * (np.arange(50) != worst))

print(f"leaving out row {worst} moves the slope by {without - estimate:+.4f}")
print(f"its gradient predicts {-influence[worst]:+.4f}")
assert worst == 47
assert np.isclose(without - estimate, -influence[worst], rtol=0.2)
