"""The layout of a model's parameters in one vector."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from math import prod
from typing import Any

import jax.numpy as jnp
import numpy as np

from bootfit.errors import InputError


@dataclass(frozen=True)
class Parameters:
    """Names, each with the shape of its value: () for a number."""

    names: tuple[str, ...]
    shapes: tuple[tuple[int, ...], ...]

    @classmethod
    def scalars(cls, names: Iterable[str]) -> Parameters:
        names = tuple(names)
        return cls(names, ((),) * len(names))

    def __add__(self, other: Parameters) -> Parameters:
        return Parameters(self.names + other.names, self.shapes + other.shapes)

    @cached_property
    def labels(self) -> tuple[str, ...]:
        """One for each entry of the vector, such as ``tau`` and ``c[2]``."""
        return tuple(
            f"{name}{list(index)}" if shape else name
            for name, shape in zip(self.names, self.shapes, strict=True)
            for index in np.ndindex(shape)
        )

    @property
    def size(self) -> int:
        return sum(map(prod, self.shapes))

    @cached_property
    def places(self) -> dict[str, slice]:
        edges = pairwise(accumulate(map(prod, self.shapes), initial=0))
        return {name: slice(*edge) for name, edge in zip(self.names, edges, strict=True)}

    def shape_of(self, name: object) -> tuple[int, ...]:
        """() for anything that is not the name of an array."""
        return dict(zip(self.names, self.shapes, strict=True)).get(name, ())  # type: ignore[call-overload]

    def labels_of(self, names: Iterable[str]) -> tuple[str, ...]:
        chosen = set(names)
        return sum((self.labels[self.places[name]] for name in self.names if name in chosen), ())

    def check(self, argument: str, given: Iterable[str] | None) -> None:
        for name in given or ():
            if name not in self.names:
                raise InputError(
                    f"{argument} names {name!r}, which is not a parameter; "
                    f"the parameters are {', '.join(self.names)}"
                )

    def vector(self, values: Mapping[str, Any] | None, default: float, dtype: Any) -> Any:
        """The values in order, with ``default`` for those that are absent or None."""
        given = ((values or {}).get(name) for name in self.names)
        entries = (jnp.asarray(default if value is None else value, dtype) for value in given)
        parts = zip(entries, self.shapes, strict=True)
        return jnp.concatenate([jnp.broadcast_to(entry, shape).ravel() for entry, shape in parts])

    def pairs(
        self, given: Mapping[str, Any] | None, defaults: tuple[float, float], dtype: Any
    ) -> Any:
        """Two vectors, from values such as bounds that come in pairs."""
        return tuple(
            self.vector({name: pair[side] for name, pair in (given or {}).items()}, default, dtype)
            for side, default in enumerate(defaults)
        )

    def named(self, entries: Any) -> dict[str, Any]:
        """The values by name, from a vector or a sequence of its entries."""
        return {
            name: jnp.asarray(entries[place]).reshape(shape) if shape else entries[place.start]
            for (name, place), shape in zip(self.places.items(), self.shapes, strict=True)
        }
