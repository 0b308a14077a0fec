"""What every model can tell the layers above it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any, Self

import jax
import jax.numpy as jnp

from bootfit.core.data import Data, Sample
from bootfit.core.objective import Form, Objective
from bootfit.core.parameters import Parameters
from bootfit.core.resample import METHODS, OF_ROWS
from bootfit.core.status import Status, first_failure
from bootfit.errors import InputError
from bootfit.models.noise import Noise
lazy from bootfit.models.mean import Mean


class Part:
    """What a model and its mean have in common. The defaults are for one with no user's code."""

    #: The user's function: as given, or traced once it is bound, or None while it is set aside.
    function: Any = None
    bounds: Mapping[str, tuple[Any, Any]] | None = None
    takes_function: bool = False
    #: Whether that function is given all of x at once.
    whole: bool = False

    def with_function(self, function: Any) -> Self:
        return self

    def with_start(self, start: Mapping[str, Any]) -> Self:
        return self

    def informed_by(self, bound: Self) -> Self:
        """With what was found out about the user's function when it was ``bound`` to data."""
        return self


class Model(Part, ABC):
    """A description of what to fit, as a pytree whose leaves are its numerical settings."""

    fixed: Mapping[str, Any] | None
    priors: Mapping[str, tuple[Any, Any]] | None
    parameters: Parameters
    #: ``line``, ``plane``, ``polynomial``, ``surface``, ``curve`` or ``likelihood``.
    kind: str
    #: Known once the model is settled.
    form: Form
    noise: Noise | None
    mean: Mean | None
    #: The name of the assumption about the true x.
    likelihood: str
    #: Whether its errors may be moved to the fitted values.
    may_move_errors: bool = False
    #: Whether a law that the errors follow is looked for in the data.
    seeks_error_laws: bool = False

    @abstractmethod
    def settle(self, data: Data, batch: tuple[int, ...] = ()) -> Self:
        """The model with whatever depends on which columns there are decided, and checked."""

    @abstractmethod
    def bind(self, data: Data) -> Self:
        """The settled model with any function traced, ready for ``jit``."""

    @abstractmethod
    def standardise(self, data: Data) -> tuple[Objective, Sample]:
        """Centre and scale. The centres and scales carry no derivatives."""

    @abstractmethod
    def options(self) -> dict[str, Any]:
        """The keywords with which the preset named for ``kind`` makes this model again."""

    @property
    def names(self) -> tuple[str, ...]:
        return self.parameters.labels

    @property
    def held(self) -> Mapping[str, Any]:
        """The fixed values, with any that the model implies."""
        return self.fixed or {}

    def as_likelihood(self) -> Self:
        return self

    def suited_to(self, batches: Callable[[], Iterator[Data]]) -> Self:
        """The settled model, without the parts of its default that these data have no need of."""
        return self

    @property
    def is_revised(self) -> bool:
        """Whether bootfit 0.1.0 fitted these data in another way."""
        return False

    def with_grid(self, data: Data) -> Data:
        return data

    def check_resampling(self, method: str, data: Data) -> None:
        if method not in METHODS:
            raise InputError(f"method must be one of {', '.join(METHODS)}; got {method!r}")
        if method not in OF_ROWS and jax.tree.leaves((data.rows, data.upper, data.lower)):
            raise InputError(
                f"the {method} bootstrap needs a residual for every row, which limits and "
                'fit_likelihood do not have; use method="pairs"'
            )

    def _check_names(self) -> None:
        for argument in ("fixed", "bounds", "priors"):
            self.parameters.check(argument, getattr(self, argument))
        for name in set(self.priors or ()) & set(self.held):
            raise InputError(f"{name!r} is fixed, so it cannot have a prior too")

    def _constrained(self, objective: Objective, sample: Sample) -> tuple[Objective, Sample]:
        """With the fixed values pinned and the priors attached."""
        parameters, dtype = self.parameters, sample.weights.dtype
        pins = parameters.vector(self.held, jnp.nan, dtype)
        low, high = parameters.pairs(self.bounds, (-jnp.inf, jnp.inf), dtype)
        impossible = jnp.any((low > high) | (pins < low) | (pins > high))
        if self.priors:
            centres, widths = parameters.pairs(self.priors, (0, jnp.inf), dtype)
            impossible |= ~jnp.all(widths > 0)
            objective = replace(objective, prior_design=jnp.diag(1 / widths))
            sample = sample._replace(centres=centres / widths)
        objective = objective.failing_with(first_failure((impossible, Status.BAD_INPUT)))
        return objective.pin(pins) if self.held else objective, sample
