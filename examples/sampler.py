"""Hand bootfit's likelihood to BlackJAX, with the fit as start and its errors as scales."""

import blackjax
import jax
import jax.numpy as jnp
import numpy as np

from bootfit import core, models

rng = np.random.default_rng(2)
x = rng.uniform(-15, 15, 100)
y = 1 + x + 2.2 * rng.normal(size=100)
model, data = models.Line("vertical"), core.Data(x=x, y=y, yerr=1.0)
solution = core.solve(model, data)
variances = jnp.diag(core.covariance(model, data, solution))


def log_posterior(position):
    """Flat priors. The deviance is even in the scatter, so its sign does not matter."""
    return -core.deviance(model, data, dict(zip(solution.names, position, strict=True))) / 2


sampler = blackjax.hmc(log_posterior, 0.4, variances, num_integration_steps=4)


def step(state, key):
    state, _ = sampler.step(key, state)
    return state, state.position


start = sampler.init(jnp.stack([solution.params[name] for name in solution.names]))
_, chain = jax.lax.scan(step, start, jax.random.split(jax.random.key(0), 2000))

for name, samples, variance in zip(solution.names, chain.T, variances, strict=True):
    print(f"{name:10} {samples.mean():.3f} ± {samples.std():.3f}, Hessian {variance**0.5:.3f}")
assert np.allclose(chain.std(0), variances**0.5, rtol=0.15)
