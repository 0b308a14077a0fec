"""Other parameters that may draw the same curve, and are more natural.

A width is positive, peaks are in order, a phase is small, and a frequency is below Nyquist's.
"""

from collections.abc import Iterator, Sequence
from itertools import islice, product

import numpy as np

#: Up to this many parameters of one component are swapped with another's.
LARGEST_COMPONENT, MOST_SWAPS = 4, 2000


def alternatives(
    theta: np.ndarray,
    others: tuple[int, ...],
    pulls: np.ndarray,
    start: np.ndarray,
    steps: Sequence[float] | None,
    has_negative_factor: bool,
) -> list[np.ndarray]:
    """Candidates to try, the most important first. Given ``start`` values outrank naturalness.

    ``pulls`` says how hard each of the ``others`` moves the curve, and ``steps`` are the spacings
    of x if the function is periodic.
    """
    own, places, found = theta[list(others)], list(others), []
    for natural, change in _changes(own, abs(own) * pulls, steps, has_negative_factor):
        moved = theta.copy()
        moved[places] = change
        before, after = (np.nansum(abs(at - start)[places] * pulls) for at in (theta, moved))
        if after < before or (natural and after == before):
            found.append(moved)
    return found


def _changes(
    own: np.ndarray, weights: np.ndarray, steps: Sequence[float] | None, has_negative_factor: bool
) -> Iterator[tuple[bool, np.ndarray]]:
    indices = np.arange(len(own))
    for k in indices:
        yield own[k] < 0, np.where(indices == k, -own, own)
        for step in steps or ():
            for period in (2 * np.pi / step, 1 / step):
                if turns := np.round(own[k] / period):
                    yield True, np.where(indices == k, own - turns * period, own)
            if 0 < abs(own[k]) < 2 * step and (turns := np.round(step / own[k])):
                inverse = 1 / own[k] - turns / step
                yield True, np.where(indices == k, 1 / inverse if inverse else own, own)
        if steps is not None and abs(own[k]) > np.pi:
            yield True, np.where(indices == k, (own + np.pi) % (2 * np.pi) - np.pi, own)
        if steps is not None and has_negative_factor:
            yield True, np.where(indices == k, own - np.copysign(np.pi, own), own)
    for k, j in product(indices, indices):
        if weights[j] < weights[k]:  # as a frequency and its phase change sign together
            yield own[k] < 0, np.where((indices == k) | (indices == j), -own, own)
    for first, second in islice(_swaps(len(own)), MOST_SWAPS):
        swapped, key = own.copy(), np.argmax(weights[first] + weights[second])
        swapped[first], swapped[second] = own[second], own[first]
        yield own[first[key]] > own[second[key]], swapped


def _swaps(count: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The places of two components, named one after the other or quantity by quantity."""
    for size in range(min(count // 2, LARGEST_COMPONENT), 0, -1):
        for begin, distance in product(range(count), range(1, count)):
            strides = [1] * (distance >= size) + [*range(distance + 1, count)] * (size > 1)
            for stride in strides:
                if begin + (size - 1) * stride + distance < count:
                    first = begin + stride * np.arange(size)
                    yield first, first + distance
