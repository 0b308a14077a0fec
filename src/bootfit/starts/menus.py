"""Values that a parameter might take, judging only by the scales of the data."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

#: Values on each menu, and the share of a signed menu that is positive.
SIZE, POSITIVE = 512, 0.7
MOST_FREQUENCIES = 2048


class Limits(NamedTuple):
    """For each parameter: its bounds, and its given start or NaN."""

    lower: np.ndarray
    upper: np.ndarray
    start: np.ndarray


def from_scales(
    random: np.random.Generator, x: Sequence[np.ndarray], y: np.ndarray | None
) -> np.ndarray:
    def sizes(low: float, high: float) -> np.ndarray:
        signs = np.where(random.random(SIZE) < POSITIVE, 1, -1)
        return signs * np.exp(random.uniform(np.log(low), np.log(high), SIZE))

    menus = [random.uniform(-4, 4, SIZE), sizes(0.2, 5), sizes(1e-6, 1e6)]
    if y is not None and (height := abs(y).max()) > 0:
        menus.append(sizes(height / 30, 3 * height))
    for values in x:
        distinct = np.unique(values)
        if len(distinct) < 2:
            continue
        step, span, size = np.diff(distinct).min(), np.ptp(distinct), abs(distinct).max()
        step = max(step, 0.1 * np.quantile(np.diff(distinct), 0.1))
        places = np.quantile(distinct, random.random(SIZE))
        rates, lengths = sizes(0.3 / span, np.pi / step), sizes(step / 2, 3 * span)
        squares = np.where(random.random(SIZE) < 0.5, lengths, rates) ** 2
        logs = np.log(abs(places) + (places == 0)) / random.choice([1, np.log(10)], SIZE)
        rare = np.r_[squares, logs, sizes(size / 10, 100 * size), sizes(1e-4 / size, 1 / size)]
        menus += [places, lengths, rates, rare[::2]]
    return np.concatenate(menus)


def from_misfit(
    random: np.random.Generator, x: Sequence[np.ndarray], misfit: np.ndarray, waves: bool
) -> np.ndarray:
    """The places and, for a periodic function, the frequencies at which the data stand out."""
    menus = [np.zeros(0)]
    for values in x if np.any(misfit) else ():
        squares = (misfit / abs(misfit).max()) ** 2
        menus.append(random.choice(values, SIZE, p=squares / squares.sum()))
        if waves and len(distinct := np.unique(values)) > 2:
            nyquist, spacing = np.pi / np.quantile(np.diff(distinct), 0.3), 1 / np.ptp(distinct)
            rates = np.arange(1, min(nyquist / spacing, MOST_FREQUENCIES) + 1) * spacing
            power = abs(np.exp(1j * rates[:, None] * values) @ (misfit - misfit.mean())) ** 2
            shares = (power / max(power.max(), 1e-300)) ** 3 + 1e-9
            rates = random.choice(rates, 2 * SIZE, p=shares / shares.sum())
            rates /= random.choice([1, 2 * np.pi], 2 * SIZE)
            menus.append(rates ** random.choice([1, -1], 2 * SIZE))
    return np.concatenate(menus)


def draw(random: np.random.Generator, menu: np.ndarray, limits: Limits, count: int) -> np.ndarray:
    """Guesses within the bounds. Half of those for a parameter with a start lie at or near it."""
    lower, upper, start = limits
    shape = (count, len(start))
    values, chance = menu[random.integers(len(menu), size=shape)], random.random(shape)
    if not np.isnan(start).all():
        near = start * np.exp(
            random.normal(size=shape) * random.choice([0, 0, 1e-3, 0.1, 1, 3], shape)
        )
        values = np.where((chance < 0.5) & ~np.isnan(start), near, values)
    with np.errstate(invalid="ignore"):
        inward = np.where(np.isinf(lower), upper - abs(values), lower + abs(values))
        between = lower + (upper - lower) * random.random(shape) ** np.where(chance < 0.75, 1, 8)
    inward = np.where((lower <= inward) & (inward <= upper), inward, between)
    return np.where((lower <= values) & (values <= upper), values, inward)
