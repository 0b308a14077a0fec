"""The one loop that works through blocks of numbered items."""

import sys
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing
from dataclasses import dataclass
from itertools import chain, islice
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
lazy from tqdm import tqdm

from bootfit.batch import hosts
from bootfit.batch.checkpoint import Checkpoint
from bootfit.batch.devices import Placement, double_precision

Results = Mapping[str, np.ndarray]
#: Item numbers in rising order. A range costs the host nothing for each.
Items = Any
#: Some items, and the function that gives the results for any subset of them.
Block = tuple[Items, Callable[[Items], Results]]
#: With a checkpoint, blocks are cut into pieces that take about this long, from this many items.
SECONDS_A_PIECE, FIRST_PIECE = 1.0, 64


@dataclass(frozen=True)
class Run:
    """How to run: where, with which checkpoint folder, and with or without a progress bar."""

    placement: Placement
    checkpoint: str | PathLike[str] | None = None
    #: None shows a bar on long runs in a terminal or notebook.
    progress: bool | None = None

    def fill(
        self,
        results: Results,
        blocks: Callable[[], Iterable[Block]],
        unit: str,
        identity: Callable[[], Mapping[str, str]] = dict,
    ) -> None:
        """Fill ``results``, whose first axes run over the items.

        ``blocks`` is called again, for smaller chunks, if a device runs out of memory.
        ``identity`` says what makes this run this run; it is called only if it is needed.
        """
        total = len(next(iter(results.values())))
        done, pace = np.zeros(total, bool), _Pace()
        shared = self.placement.across_hosts
        marks = identity() if shared or self.checkpoint is not None else {}
        listeners: list[Callable[[Items], object]] = []

        def to_do() -> Iterator[Block]:
            for items, work in blocks():
                if (known := done[_as_index(items)]).any():
                    items = as_array(items)[~known]
                while len(items):
                    size = len(items) if self.checkpoint is None else pace.size
                    yield items[:size], work
                    items = items[size:]

        def complete(block: Block) -> Items:
            (items, work), began = block, time.monotonic()
            with double_precision():
                for name, values in work(items).items():
                    results[name][_as_index(items)] = values
            pace.note(len(items), time.monotonic() - began)
            return items

        def work_through() -> None:
            with closing(self._in_threads(complete, to_do())) as finished:
                for items in finished:
                    done[_as_index(items)] = True
                    for listener in listeners:
                        listener(items)

        with ExitStack() as stack:
            stack.enter_context(double_precision())
            if shared:
                hosts.require_same_run({**marks, "size": str(total)})
                mine = hosts.own_share(total)
                done[: mine.start] = done[mine.stop :] = True
            if self.checkpoint is not None:
                checkpoint = Checkpoint(Path(self.checkpoint), marks, results)
                checkpoint.restore(done)
                listeners.append(lambda items: checkpoint.record(as_array(items)))
                stack.callback(checkpoint.flush)
            if self._shows_progress():
                delay = 0 if self.progress else 2
                bar = tqdm(total=total, initial=done.sum(), unit=unit, delay=delay, leave=False)
                stack.enter_context(bar)
                listeners.append(lambda items: bar.update(len(items)))
            self.placement.within_memory(work_through)
        if shared:
            with double_precision():
                hosts.exchange(results, total)

    def _shows_progress(self) -> bool:
        watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
        return watched if self.progress is None else self.progress

    def _in_threads(
        self, complete: Callable[[Block], Items], blocks: Iterator[Block]
    ) -> Generator[Items]:
        first = list(islice(blocks, 2))
        if len(first) < 2:
            yield from map(complete, first)
            return
        threads, blocks = self.placement.threads, chain(first, blocks)
        pool = ThreadPoolExecutor(threads, "bootfit")
        running: set[Future[Items]] = set()
        try:
            while True:
                room = 2 * threads - len(running)
                running |= {pool.submit(complete, block) for block in islice(blocks, room)}
                if not running:
                    return
                finished, running = wait(running, return_when=FIRST_COMPLETED)
                yield from (future.result() for future in finished)
        finally:
            pool.shutdown(cancel_futures=True)


@dataclass
class _Pace:
    """How many items make a piece. Fewer do not help where the least of launches is slow."""

    size: int = FIRST_PIECE
    quickest: float = np.inf

    def note(self, count: int, seconds: float) -> None:
        self.quickest = min(self.quickest, seconds)
        wanted = count * max(SECONDS_A_PIECE, 2 * self.quickest) / max(seconds, 1e-6)
        self.size = max(int(min(wanted, 8 * count)), 1)


def as_array(items: Items) -> np.ndarray:
    return np.arange(items.start, items.stop) if isinstance(items, range) else items


def _as_index(items: Items) -> Any:
    return slice(items.start, items.stop) if isinstance(items, range) else items
