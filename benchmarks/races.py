"""One row of the table of speeds: our time, a peer's, and how well the answers agree."""

from functools import partial

import numpy as np
import peers
from workloads import disagreement, duration, once, warm

#: The peers' own tolerances are looser than ours.
AGREEMENT = 0.02
HEADER = "| job | bootfit | peer | its time | ratio | apart |\n" + "|---" * 6 + "|"


def report(job, ours, peer, theirs, apart=None):
    assert apart is None or apart < AGREEMENT, f"{job}: {peer} differs by {apart} standard errors"
    ratio = theirs / ours
    shown = f"{ratio:,.0f}×" if ratio >= 100 else f"{ratio:.3g}×"
    cells = job, duration(ours), peer, duration(theirs), shown
    print("| " + " | ".join([*cells, "" if apart is None else f"{apart:.0e}"]) + " |", flush=True)


def flat(named):
    """A row for each entry of each parameter."""
    return np.concatenate([np.reshape(v, (-1, np.shape(v)[-1])) for v in named.values()])


class Race:
    """One fit's bootstrap, timed once and set against any number of peers."""

    def __init__(self, job, fit, replicates):
        self.job, self.fit, self.errors = job, fit, np.sqrt(np.diag(fit.cov))
        self.start = np.concatenate([np.ravel(value) for value in fit.params.values()])
        self.time = warm(lambda: fit.bootstrap(replicates)) / replicates

    def resamples(self, count):
        indices = np.random.default_rng(1).integers(0, self.fit.n, (count, self.fit.n))
        return indices, flat(self.fit.bootstrap(indices=indices).samples).T

    def against_loop(self, peer, refit, rows, count):
        indices, ours = self.resamples(count)
        apart = disagreement(ours, peers.loop(refit, rows, indices), self.errors)
        draw = partial(np.random.default_rng(2).integers, 0, self.fit.n, indices.shape)
        theirs = once(lambda: peers.loop(refit, rows, draw())) / count
        report(self.job, self.time, peer, theirs, apart)

    def against_optimistix(self, terms, rows, nuisances=()):
        peer, theirs = quickest_optimistix(terms, rows, [*self.start, *nuisances])
        indices, ours = self.resamples(min(peer.chunk, 100))
        # The sign of a scatter is immaterial.
        apart = disagreement(abs(ours), abs(peer.refit(indices)[:, : ours.shape[1]]), self.errors)
        report(self.job, self.time, "optimistix", theirs, apart)


def quickest_optimistix(terms, rows, start):
    best = np.inf
    for points in peers.CHUNK_POINTS:
        peer = peers.Optimistix(terms, rows, start, points)
        chunks = peers.CORES * max(200_000 // (peer.chunk * peer.n), 1)
        best = min(best, warm(partial(peer.replicates, chunks), 2) / (chunks * peer.chunk))
    return peer, best
