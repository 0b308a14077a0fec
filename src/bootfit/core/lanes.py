"""Many solves side by side.

A solver's state keeps its lanes on the last axis, where a CPU vectorises across them; ``vmap``
would put them first, and the small vectors and matrices would then cost more than the rows do.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from bootfit.core.problem import Problem


class Lanes(NamedTuple):
    """How many lanes there are, and ``vmap``'s axes for their problems and samples."""

    #: None for one solve with no axis of lanes at all.
    size: int | None = None
    problem_axes: Any = 0
    sample_axes: Any = 0

    def each(self, function: Callable[..., Any], *axes: Any) -> Callable[..., Any]:
        """Map ``function(problem, sample, …)`` over the lanes, which come out last."""
        if self.size is None:
            return function
        in_axes = (self.problem_axes, self.sample_axes, *axes)
        return jax.vmap(function, in_axes, -1, axis_size=self.size)

    def last(self, problem: Problem, sample: Any) -> Problem:
        return self.each(lambda problem, _: problem)(problem, sample)

    def first(self, tree: Any) -> Any:
        return tree if self.size is None else jax.tree.map(lambda a: jnp.moveaxis(a, -1, 0), tree)
