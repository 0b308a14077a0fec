"""Many solves side by side.

A solver's state keeps its lanes on the last axis, where a CPU vectorises across them; ``vmap``
would put them first, and the small vectors and matrices would then cost more than the rows do.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from bootfit.core.objective import Objective


class Lanes(NamedTuple):
    """How many lanes there are, and ``vmap``'s axes for their objectives and samples."""

    #: None for one solve with no axis of lanes at all.
    size: int | None = None
    objective_axes: Any = 0
    sample_axes: Any = 0

    def each(self, function: Callable[..., Any], *axes: Any) -> Callable[..., Any]:
        """Map ``function(objective, sample, …)`` over the lanes, which come out last."""
        if self.size is None:
            return function
        in_axes = (self.objective_axes, self.sample_axes, *axes)
        return jax.vmap(function, in_axes, -1, axis_size=self.size)

    def last(self, objective: Objective, sample: Any) -> Objective:
        return self.each(lambda objective, _: objective)(objective, sample)

    def first(self, tree: Any) -> Any:
        return tree if self.size is None else jax.tree.map(lambda a: jnp.moveaxis(a, -1, 0), tree)
