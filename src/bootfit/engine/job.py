"""A model with its data: the unit that the top layer solves, resamples and stores."""

import hashlib
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import jax
import numpy as np

from bootfit.core.data import Data, Sample, cast
from bootfit.core.problem import Problem
from bootfit.core.solvers import StockSolver
from bootfit.engine import programs
from bootfit.errors import InputError
from bootfit.inputs.dataset import Dataset, split
from bootfit.inputs.shapes import padded_size
from bootfit.models.evaluation import can_be_fenced
from bootfit.models.tracing import Computation
from bootfit.runner.devices import Placement, double_precision, to_host
from bootfit.runner.run import Results, Run

#: The model's fields that may differ from member to member.
SETTINGS = ("start", "bounds", "fixed", "pivot", "origin")
#: Up to this many members are solved one by one, with the program that a single fit compiles.
FEW_MEMBERS = 8
#: A safeguarded search keeps more per lane than a replicate does.
SEARCH_SHARE = 0.5
#: Rows with which a user's function is traced and tried.
EXAMPLE_ROWS = 64


@dataclass(frozen=True)
class Job:
    """``model``'s settings are arrays with one entry for each member of ``dataset``."""

    model: Any
    dataset: Dataset
    placement: Placement
    functions: programs.Functions = programs.Functions()  # noqa: RUF009
    solver: StockSolver | None = None
    single: bool = False
    scale_errors: bool | str = "auto"
    #: For each member, a factor on the given errors.
    error_scale: np.ndarray | None = None

    def __post_init__(self) -> None:
        function = self.functions.double
        strict = function is not None and not all(map(can_be_fenced, function.equations))
        object.__setattr__(self, "placement", replace(self.placement, strict=strict))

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
        if not hasattr(self.model, "function"):
            self.model.bind(self.dataset.columns)
            return None
        counts = self.dataset.census.counts
        data = self.dataset.take(counts.argmax(0, keepdims=True))
        rows = np.linspace(0, max(counts.max() - 1, 0), EXAMPLE_ROWS).astype(int)
        with double_precision():
            function = self.model.bind(cast(select(data, (0, rows)), dtype)).function
        return replace(jax.tree.map(np.array, function), hidden_zero=np.zeros((), np.uint32))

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
        data = self.dataset.take(members)
        if self.error_scale is not None:
            data = _with_errors_scaled(data, self.error_scale[members, None])
        model = replace(self.model, **emptied)
        return self.placement.launch(programs.standardise, model, (settings, data))

    @property
    def settings(self) -> dict[str, Any]:
        return {name: getattr(self.model, name) for name in SETTINGS if hasattr(self.model, name)}

    def launch(self, program: Callable[..., Any], lanes: Any, **static: Any) -> Any:
        return to_host(self.placement.launch(program, self.require_function(), lanes, **static))

    def at(
        self, function: Callable[..., Any], theta: np.ndarray, members: np.ndarray, width: int
    ) -> Any:
        """``function(problem, θ, sample, counts)`` for these members, given every member's θ."""
        padded = pad_lanes(members, width)
        problem, sample = self.standardise(members, width)
        lanes = (problem, theta[padded], sample, self.dataset.counts(padded))
        return select(self.launch(programs.at_optima, lanes, of=function), slice(len(members)))

    def at_all(self, function: Callable[..., Any], theta: np.ndarray) -> Any:
        """``at`` for every member; the shapes that ``function`` returns must not count rows."""
        with double_precision():
            chunks = list(self.chunks())
            found = concatenate([self.at(function, theta, *chunk) for chunk in chunks])
        return select(found, np.argsort(np.concatenate([members for members, _ in chunks])))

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
        model, scale = replace(self.model, **settings), select(self.error_scale, [index])
        return replace(self, model=model, dataset=dataset, error_scale=scale)

    def identity(self) -> dict[str, str]:
        """What two runs must share for their results to be interchangeable."""
        precision = "float32" if self.single else "float64"
        return {"data": self.dataset.digest(), **self.model_identity(), "precision": precision}

    def model_identity(self) -> dict[str, str]:
        model = self.model
        extra: dict[str, str] = {}
        digest = hashlib.sha256(type(model).__name__.encode())
        for name, value in sorted(vars(model).items()):
            if name == "function":
                traced = self.require_function().double
                text = _without_addresses(traced.computation.text)
                value = (text, traced.computation.constants, traced.closed_over)
                extra |= self._hidden_code(traced.computation)
            for path, leaf in jax.tree.leaves_with_path({name: value}):
                digest.update(jax.tree_util.keystr(path).encode() + np.asarray(leaf).tobytes())
        return {"model": digest.hexdigest(), **extra}

    def _hidden_code(self, computation: Computation) -> dict[str, str]:
        """Digests of what a function's trace leaves out."""
        hidden = {}
        if computation.rules:
            hidden["model's derivative rule"] = _without_addresses(repr(computation.rules))
        if computation.callbacks:
            members, width = next(self.chunks())
            with double_precision():
                numbers = self.at(
                    programs.behaviour, np.zeros((len(self.dataset), 1)), members, width
                )
            first = np.concatenate([part[0].ravel() for part in numbers])
            hidden["model's callback"] = " ".join(f"{number:.8e}" for number in first)
        return {key: hashlib.sha256(text.encode()).hexdigest() for key, text in hidden.items()}


def _with_errors_scaled(data: Data, factor: np.ndarray) -> Data:
    xerr, yerr = jax.tree.map(lambda errors: factor * errors, (data.xerr, data.yerr))
    cov = None if data.cov is None else factor[..., None, None] ** 2 * data.cov
    return replace(data, xerr=xerr, yerr=yerr, cov=cov)


def _without_addresses(text: str) -> str:
    """Addresses in a traced function's text change from one process to the next."""
    return re.sub(r"0x[0-9a-f]+", "", text)


def pad_lanes(items: np.ndarray, width: int) -> np.ndarray:
    """Repeat the last item until there are ``width``."""
    return np.concatenate([items, np.repeat(items[-1:], width - len(items), 0)])


def select(tree: Any, index: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf[index], tree)


def concatenate(trees: list[Any]) -> Any:
    return jax.tree.map(lambda *leaves: np.concatenate(leaves), *trees)
