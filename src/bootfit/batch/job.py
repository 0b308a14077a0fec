"""A model with its data: the unit that the top layer solves, resamples and stores."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import jax
import numpy as np

from bootfit.batch import programs
from bootfit.batch.chunks import pad_lanes, select
from bootfit.batch.devices import Placement, double_precision, to_host
from bootfit.batch.run import Block, Results, Run
from bootfit.batch.samples import Samples, Source
from bootfit.core.data import Sample, cast
from bootfit.core.objective import Objective
from bootfit.core.solvers import StockSolver
from bootfit.core.sums import MOST_UNROLLED
from bootfit.errors import InputError
from bootfit.inputs.dataset import Dataset
from bootfit.inputs.shapes import padded_size, split
from bootfit.models.base import Model
from bootfit.models.evaluation import can_be_fenced
from bootfit.models.noise import Unavailable
from bootfit.models.tracing import Traced, traces_in

#: Up to this many members are solved one by one, with the program that a single fit compiles.
FEW_MEMBERS = 8
#: A safeguarded search keeps more per lane than a replicate does.
SEARCH_SHARE = 0.5
#: Rows with which a user's function is traced.
EXAMPLE_ROWS = 2
#: How many rows' worth of work a row of a mixture is.
MIXTURE_COST = 32
#: Where derivatives are matrices, this many parameters take the memory of one more row.
PARAMETERS_A_POINT = 4
#: What the search for a law in the errors holds for each row and axis.
BYTES_FOR_A_LAW = 550


@dataclass(frozen=True)
class Job:
    """Each of ``model``'s leaves has an entry for every member, and its function is set aside."""

    model: Model
    dataset: Dataset
    placement: Placement
    #: The user's function as it was given, and as it was traced.
    function: Callable[..., Any] | None = None
    functions: programs.Functions = programs.Functions()  # noqa: RUF009
    solver: StockSolver | None = None
    single: bool = False
    scale_errors: bool | str = "auto"
    #: For each member, a factor on the given errors.
    error_scale: np.ndarray | None = None
    #: The starts that identify the job, where a search has put better ones in the model.
    given_start: Any = None
    #: For each member, the θ to whose fitted values its errors are moved, or NaN.
    moved_at: np.ndarray | None = None
    #: The labels of the parameters that all the members share.
    shared: tuple[str, ...] = ()
    #: After such a joint fit, the design and centres of the prior that each has from the others.
    others: tuple[np.ndarray, np.ndarray] | None = None
    #: Handed on by ``replace`` for as long as what they were made from stays the same.
    samples: Samples = None  # type: ignore[assignment]

    def __post_init__(self) -> None:
        fenced = all(can_be_fenced(equation) for t in self.traces for equation in t.equations)
        strict = self.model.whole or not fenced
        object.__setattr__(self, "placement", replace(self.placement, strict=strict))
        source = Source(self.model, self.dataset, self.functions, self.error_scale, self.moved_at)
        if not (self.samples and self.samples.serves(source, self.placement)):
            object.__setattr__(self, "samples", Samples(source, self.placement))

    # The user's function

    @property
    def traces(self) -> list[Traced]:
        return traces_in(self.functions.double)

    @property
    def has_code(self) -> bool:
        """False for a user's function or noise that was not given again when the fit was loaded."""
        missing = self.model.takes_function and self.functions.double is None
        return not (missing or isinstance(self.model.noise, Unavailable))

    def require_function(self) -> programs.Functions:
        if not self.has_code:
            wanted = "noise=" if isinstance(self.model.noise, Unavailable) else "function=f"
            raise InputError(
                f"a saved fit holds no code; pass yours again, as in load(path, {wanted})"
            )
        return self.functions

    def traced(self) -> Self:
        """The job with the user's function, if any, captured as it behaves now."""
        if self.function is None:
            return self
        bound = self._bound(int(self.dataset.census.counts.argmax()), np.float64)
        job = replace(self, model=self.model.informed_by(bound))
        return replace(job, functions=programs.Functions(job._trace(np.float64, bound)))

    def in_precision(self, dtype: Any) -> Self:
        """The job with float32 or float64 for its first attempt at every solve."""
        if dtype not in ("float32", "float64", np.float32, np.float64):
            raise InputError(f'dtype must be "float64" or "float32"; got {dtype!r}')
        single = np.dtype(dtype) == np.float32
        job = self if single == self.single else replace(self, single=single)
        if single and self.functions.single is None and self.functions.double is not None:
            # The float64 capture stays, since the function may behave differently by now.
            bound = self._bound(int(self.dataset.census.counts.argmax()), np.float32)
            return replace(
                job, functions=self.functions._replace(single=self._trace(np.float32, bound))
            )
        return job

    def functions_at(self, length: int) -> programs.Functions:
        """The functions with which to predict at ``length`` points at a time."""
        functions = self.require_function()
        if not self.model.whole or length in functions.double:
            return functions
        traces = self._bound(0, np.float64, length).function
        return programs.Functions(jax.tree.map(np.array, traces))

    def _trace(self, dtype: Any, bound: Model) -> Any:
        if not bound.whole:
            traced = jax.tree.map(np.array, bound.function)
            return replace(traced, hidden_zero=np.zeros((), np.uint32))
        traces = dict(bound.function)
        for length in set(self.dataset.grid_lengths.tolist()) - set(traces):
            traces |= self._bound(0, dtype, length).function
        return jax.tree.map(np.array, traces)

    def _bound(self, member: int, dtype: Any, length: int | None = None) -> Model:
        """The model bound to one member's data, or to a grid of another ``length``."""
        members = np.array([member])
        data = select(self.dataset.take(members), np.s_[0, :EXAMPLE_ROWS])
        if data.x is not None:
            grid = select(self.dataset.grid(members), 0)
            resized = jax.tree.map(lambda x: np.resize(x, length or len(x)), grid)
            data = replace(data, grid=resized)
        with double_precision():
            return select(self.model, member).with_function(self.function).bind(cast(data, dtype))

    # Working through the members

    @cached_property
    def names(self) -> tuple[str, ...]:
        return self.model.names

    @property
    def bounds(self) -> np.ndarray:
        """The range that the model allows, of shape (2, members, parameters)."""
        bounds = np.full((2, len(self.dataset), len(self.names)), [[[-np.inf]], [[np.inf]]])
        for name, pair in (self.model.bounds or {}).items():
            for side, value in zip(bounds, pair, strict=True):
                if value is not None:
                    entries = side[:, self.model.parameters.places[name]]
                    entries[:] = np.reshape(value, (-1, entries.shape[1]))
        return bounds

    @property
    def working_memory(self) -> int:
        """About the bytes that the largest member needs while it is solved."""
        per_row = 8 * (8 + 4 * len(jax.tree.leaves(self.dataset.columns)))
        if self.model.seeks_error_laws:
            per_row += BYTES_FOR_A_LAW * (len(jax.tree.leaves(self.dataset.columns.x)) + 1)
        size = int(self.dataset.sizes.max())
        return size * (per_row + 64 * size * (self.dataset.ycov is not None))

    def footprint(self, size: int) -> int:
        """How many rows' worth of a chunk one data set of this padded size takes."""
        if self.dataset.ycov is not None:
            return size * max(size // 16, 1)
        # A few slow descents keep a whole chunk waiting, which these passes cannot afford.
        cost = MIXTURE_COST if self.model.likelihood == "mixture" else 1
        n = self.model.parameters.size
        if n > MOST_UNROLLED or (self.model.form.dense and not self.placement.on_cpu):
            cost *= max(n // PARAMETERS_A_POINT, 1)
        return max(size * cost, n**2)

    def width(self, size: int, count: int) -> int:
        """How many of ``count`` data sets of this padded size to search together."""
        placement, devices = self.placement, len(self.placement.devices)
        if count == 1 or (count <= FEW_MEMBERS and placement.on_cpu):
            return 1
        lanes = placement.lanes(size, SEARCH_SHARE * size / self.footprint(size))
        # An accelerator's chunk can be far larger than the whole job, and so can a costly one.
        fitted = self.model.whole or not placement.on_cpu or devices > 1
        return min(lanes, padded_size(-(-count // devices)) * devices) if fitted else lanes

    def narrow_width(self, size: int, count: int) -> int:
        """The same for a few slow searches, which each CPU device takes one at a time."""
        devices = len(self.placement.devices)
        if self.placement.on_cpu:
            return devices
        return self.width(size, padded_size(-(-count // devices), coarse=True) * devices)

    @cached_property
    def kind_of(self) -> np.ndarray:
        """A number for each member, the same for those that can share a program."""
        sizes = self.dataset.sizes
        if not self.model.whole:
            return sizes
        return sizes * (self.dataset.n_points + 1) + self.dataset.grid_lengths

    def kinds(self) -> Iterator[np.ndarray]:
        """The members of each kind, from the largest."""
        return (np.flatnonzero(self.kind_of == kind) for kind in np.unique(self.kind_of)[::-1])

    def chunks(
        self, per_block: int = 1, among: np.ndarray | None = None
    ) -> Iterator[tuple[np.ndarray, int]]:
        """Members of one kind, ``per_block`` widths at a time, with that width."""
        for members in self.kinds():
            width = self.width(int(self.dataset.sizes[members[0]]), len(self.dataset))
            members = members if among is None else members[among[members]]
            widths = min(per_block, -(-len(members) // (width * self.placement.threads)) or 1)
            yield from ((block, width) for block in split(members, width * widths))

    def map[Tree](self, work: Callable[[np.ndarray, int], Tree], unit: str = "fits") -> Tree:
        """``work(members, width)`` for every chunk, joined along the first axis of its arrays.

        It runs on this host alone, so that no other has to make the same call.
        """

        def first_chunk() -> tuple[np.ndarray, Any]:
            members, width = next(self.chunks())
            with double_precision():
                return members, work(members, width)

        first, found = self.placement.within_memory(first_chunk)
        if len(first) == len(self.dataset):
            return found
        (leaves, structure), rest = jax.tree.flatten(found), np.ones(len(self.dataset), bool)
        rest[first] = False
        results = {
            str(k): np.empty((len(self.dataset), *a.shape[1:]), a.dtype)
            for k, a in enumerate(leaves)
        }
        for result, leaf in zip(results.values(), leaves, strict=True):
            result[first] = leaf

        def flat(members: np.ndarray, width: int) -> Results:
            return dict(zip(results, jax.tree.leaves(work(members, width)), strict=True))

        def blocks() -> Iterator[Block]:
            return ((members, partial(flat, width=n)) for members, n in self.chunks(among=rest))

        Run(replace(self.placement, across_hosts=False)).fill(results, blocks, unit)
        return jax.tree.unflatten(structure, list(results.values()))

    def standardise(self, members: np.ndarray, width: int) -> tuple[Objective, Sample]:
        """The members' objectives and samples on the device, padded to ``width`` lanes."""
        if self.moved_at is not None:
            self.require_function()
        objective, sample = self.samples.of(members, width)
        if self.others is None:
            return objective, sample
        design, centres = select(self.others, pad_lanes(members, len(sample.weights)))
        return (
            replace(objective, prior_design=_appended(objective.prior_design, design)),
            sample._replace(centres=_appended(sample.centres, centres)),
        )

    def launch(self, program: Callable[..., Any], lanes: Any, **static: Any) -> Any:
        return to_host(self.placement.launch(program, self.require_function(), lanes, **static))

    def at(
        self, function: Callable[..., Any], theta: np.ndarray, members: np.ndarray, width: int
    ) -> Any:
        """One of ``statistics``' functions for these members, given every member's θ."""
        padded = pad_lanes(members, width)
        objective, sample = self.standardise(members, width)
        lanes = (objective, theta[padded], sample, self.dataset.counts(padded))
        return select(self.launch(programs.at_optima, lanes, of=function), slice(len(members)))

    def member(self, index: int) -> Self:
        fields = ("model", "error_scale", "given_start", "moved_at", "others")
        own = select({name: getattr(self, name) for name in fields}, [index])
        return replace(self, dataset=self.dataset.member(index), shared=(), **own)


def _appended(own: Any, more: np.ndarray) -> Any:
    return more if own is None else np.concatenate([own, more], 1)
