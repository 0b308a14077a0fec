"""Learn a detector's nonlinearity by gradient descent through a line fit.

The true signal is linear in x, but the detector reads y / (1 + k y). The right k is the one that
leaves the corrected readings with the least intrinsic scatter for their slope.
"""

import jax
import numpy as np

from bootfit import core, models

TRUE_K = 0.15
rng = np.random.default_rng(0)
x = rng.uniform(0, 1, 200)
signal = 0.1 + x + 0.005 * rng.normal(size=200)
reading = signal / (1 + TRUE_K * signal)


@jax.jit
@jax.value_and_grad
def loss(k):
    corrected = reading / (1 - k * reading)
    params = core.solve(models.Line(), core.Data(x=x, y=corrected, yerr=0.002)).params
    return (params["scatter"] / params["slope"]) ** 2


k = 0.0
for _ in range(100):
    value, gradient = loss(k)
    k -= 30 * gradient

print(f"k = {k:.3f} (true value {TRUE_K}); scatter for unit slope {value**0.5:.4f}")
assert abs(k - TRUE_K) < 0.015
