"""A model with its data: the unit that the top layer solves, resamples and stores."""

import hashlib
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import jax
import numpy as np

from bootfit.core.data import Sample
from bootfit.core.problem import Problem
from bootfit.core.solvers import StockSolver
from bootfit.engine import programs
from bootfit.errors import InputError
from bootfit.inputs.columns import Column
from bootfit.inputs.dataset import Dataset, row_type, split
from bootfit.inputs.shapes import padded_size
from bootfit.runner.devices import Placement, double_precision, to_host
from bootfit.runner.run import Results, Run

#: The model's fields that may differ from member to member.
SETTINGS = ("start", "bounds", "fixed", "pivot", "origin")
#: Up to this many members are solved one by one, with the program that a single fit compiles.
FEW_MEMBERS = 8
#: A safeguarded search keeps more per lane than a replicate does.
SEARCH_SHARE = 0.5


@dataclass(frozen=True)
class Job:
    """``model``'s settings are arrays with one entry for each member of ``dataset``."""

    model: Any
    dataset: Dataset
    placement: Placement
    functions: programs.Functions = programs.Functions()  # noqa: RUF009
    solver: StockSolver | None = None
    single: bool = False

    def in_precision(self, dtype: Any) -> "Job":
        """The job with float32 or float64 for its first attempt at every solve."""
        if dtype not in ("float32", "float64", np.float32, np.float64):
            raise InputError(f'dtype must be "float64" or "float32"; got {dtype!r}')
        single = np.dtype(dtype) == np.float32
        job = self if single == self.single else replace(self, single=single)
        if single and self.functions.single is None and self.functions.double is not None:
            # The float64 capture stays, since the function may behave differently by now.
            return replace(job, functions=self.functions._replace(single=self._trace(np.float32)))
        return job

    def traced(self) -> "Job":
        """The job with the user's function, if any, captured as it behaves now."""
        return replace(self, functions=programs.Functions(self._trace(np.float64)))

    def _trace(self, dtype: Any) -> Any:
        def example(column: Column) -> np.ndarray:
            whole = column.values.dtype.kind in "biu" and self.dataset.columns.rows is not None
            inner = column.values.shape[len(column.shape) :]
            return np.zeros((2, *inner), row_type(column) if whole else dtype)

        with double_precision():
            bound = self.model.bind(jax.tree.map(example, self.dataset.columns))
            return jax.tree.map(np.array, getattr(bound, "function", None))

    @property
    def names(self) -> tuple[str, ...]:
        return self.model.names

    @property
    def working_memory(self) -> int:
        """About the bytes that the largest member needs while it is solved."""
        per_row = 8 * (8 + 4 * len(jax.tree.leaves(self.dataset.columns)))
        return int(self.dataset.sizes.max()) * per_row

    def width(self, size: int, count: int) -> int:
        """How many of ``count`` data sets of this padded size to search together."""
        if count == 1 or (count <= FEW_MEMBERS and self.placement.on_cpu):
            return 1
        lanes = self.placement.lanes(size, SEARCH_SHARE)
        devices = len(self.placement.devices)
        # An accelerator's chunk can be far larger than the whole job.
        return lanes if self.placement.on_cpu else min(lanes, padded_size(count) * devices)

    def chunks(self, per_block: int = 1) -> Iterator[tuple[np.ndarray, int]]:
        """Members of one padded size, ``per_block`` widths at a time, with that width."""
        sizes = self.dataset.sizes
        for size in np.unique(sizes)[::-1]:
            width = self.width(int(size), len(self.dataset))
            members = np.flatnonzero(sizes == size)
            widths = min(per_block, -(-len(members) // (width * self.placement.threads)))
            yield from ((block, width) for block in split(members, width * widths))

    def standardise(self, members: np.ndarray, width: int) -> tuple[Problem, Sample]:
        """The members' problems and samples on the device, padded to ``width`` lanes."""
        return self._only_member if len(self.dataset) == 1 else self._standardise(members, width)

    @cached_property
    def _only_member(self) -> tuple[Problem, Sample]:
        return self._standardise(np.zeros(1, int), 1)

    def _standardise(self, members: np.ndarray, width: int) -> tuple[Problem, Sample]:
        members = pad_lanes(members, width)
        settings = jax.tree.map(lambda leaf: leaf[members], self.settings)
        emptied = dict.fromkeys(
            [*settings, *(["function"] if hasattr(self.model, "function") else [])]
        )
        lanes = (settings, self.dataset.take(members))
        return self.placement.launch(programs.standardise, replace(self.model, **emptied), lanes)

    @property
    def settings(self) -> dict[str, Any]:
        return {name: getattr(self.model, name) for name in SETTINGS if hasattr(self.model, name)}

    def launch(self, program: Callable[..., Any], lanes: Any) -> Any:
        return to_host(self.placement.launch(program, self.require_function(), lanes))

    def require_function(self) -> programs.Functions:
        if hasattr(self.model, "function") and self.functions.double is None:
            raise InputError(
                "a saved fit holds no code; pass the model again, as in load(path, function=f)"
            )
        return self.functions

    def for_each_chunk(
        self, results: Results, work: Callable[[np.ndarray, int], Results], unit: str = "fits"
    ) -> None:
        """Fill ``results`` on this host alone, so that no other has to make the same call."""
        blocks = ((members, lambda m, w=width: work(m, w)) for members, width in self.chunks())
        Run(replace(self.placement, across_hosts=False)).fill(results, blocks, unit)

    def member(self, index: int) -> "Job":
        settings = jax.tree.map(lambda leaf: leaf[index : index + 1], self.settings)
        dataset = self.dataset.member(index)
        return replace(self, model=replace(self.model, **settings), dataset=dataset)

    def identity(self) -> dict[str, str]:
        """What two runs must share for their results to be interchangeable."""
        model = self.model
        digest = hashlib.sha256(type(model).__name__.encode())
        for name, value in sorted(vars(model).items()):
            if name == "function":
                traced = self.require_function().double
                # Addresses in a traced function's text change from one process to the next.
                text = re.sub(r"0x[0-9a-f]+", "", traced.computation.text)
                value = (text, traced.computation.constants, traced.closed_over)
            for path, leaf in jax.tree.leaves_with_path({name: value}):
                digest.update(jax.tree_util.keystr(path).encode() + np.asarray(leaf).tobytes())
        return {
            "data": self.dataset.digest(),
            "model": digest.hexdigest(),
            "precision": "float32" if self.single else "float64",
        }


def pad_lanes(items: np.ndarray, width: int) -> np.ndarray:
    """Repeat the last item until there are ``width``."""
    return np.concatenate([items, np.repeat(items[-1:], width - len(items), 0)])


def select(tree: Any, index: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf[index], tree)


def concatenate(trees: list[Any]) -> Any:
    return jax.tree.map(lambda *leaves: np.concatenate(leaves), *trees)
