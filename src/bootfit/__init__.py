"""Maximum-likelihood fits with batched bootstraps in JAX."""
