"""The one loop that works through blocks of numbered items."""

import sys
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing
from dataclasses import dataclass
from itertools import chain, islice
from os import PathLike
from pathlib import Path

import numpy as np

from bootfit.batch import hosts
from bootfit.batch.checkpoint import Checkpoint
from bootfit.batch.devices import Placement, double_precision

Results = Mapping[str, np.ndarray]
#: Item numbers, and the function that gives the results for any subset of them.
Block = tuple[np.ndarray, Callable[[np.ndarray], Results]]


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
        blocks: Iterable[Block],
        unit: str,
        identity: Callable[[], Mapping[str, str]] = dict,
    ) -> None:
        """Fill ``results``, whose first axes run over the items.

        ``identity`` says what makes this run this run; it is called only if it is needed.
        """
        total = len(next(iter(results.values())))
        done = np.zeros(total, bool)
        shared = self.placement.across_hosts
        marks = identity() if shared or self.checkpoint is not None else {}
        with ExitStack() as stack:
            stack.enter_context(double_precision())
            if shared:
                hosts.require_same_run({**marks, "size": str(total)})
                mine = hosts.own_share(total)
                done[: mine.start] = done[mine.stop :] = True
            listeners: list[Callable[[np.ndarray], object]] = []
            if self.checkpoint is not None:
                checkpoint = Checkpoint(Path(self.checkpoint), marks, results)
                checkpoint.restore(done)
                listeners.append(checkpoint.record)
                stack.callback(checkpoint.flush)
            if self._shows_progress():
                from tqdm import tqdm

                delay = 0 if self.progress else 2
                bar = tqdm(total=total, initial=done.sum(), unit=unit, delay=delay, leave=False)
                stack.enter_context(bar)
                listeners.append(lambda items: bar.update(len(items)))

            def complete(block: Block) -> np.ndarray:
                items, work = block
                with double_precision():
                    for name, values in work(items).items():
                        results[name][items] = values
                return items

            to_do = ((items[~done[items]], work) for items, work in blocks if not done[items].all())
            for items in stack.enter_context(closing(self._in_threads(complete, to_do))):
                for listener in listeners:
                    listener(items)
        if shared:
            with double_precision():
                hosts.exchange(results, total)

    def _shows_progress(self) -> bool:
        watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
        return watched if self.progress is None else self.progress

    def _in_threads(
        self, complete: Callable[[Block], np.ndarray], blocks: Iterator[Block]
    ) -> Generator[np.ndarray, None, None]:
        first = list(islice(blocks, 2))
        if len(first) < 2:
            yield from map(complete, first)
            return
        threads, blocks = self.placement.threads, chain(first, blocks)
        pool = ThreadPoolExecutor(threads, "bootfit")
        running: set[Future[np.ndarray]] = set()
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
