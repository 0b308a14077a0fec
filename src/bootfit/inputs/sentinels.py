"""Numbers such as −999 that stand for a missing value, and must not be fitted."""

import re

import numpy as np

#: Runs of nines such as −99, 9999 and 99.99, and the ends of the integer types.
CUSTOMARY = re.compile(r"-9|-?(9{2,}|9+\.9{2,}|9{2,}\.9)|-?3276[78]|65535|-?214748364[78]")
#: At most this many values are looked at to judge whether the rest were set or measured.
SAMPLE = 1000


def find_sentinel(values: np.ndarray) -> float | None:
    """The smallest or largest of some finite values, if it seems to stand for a gap.

    It must stand far from the rest, and be either repeated or a customary code such as −999.
    Zero is never one, and nor is a level of a design or the end of a log-spaced series.
    """
    for extreme in (values.min(), values.max()) if values.size else ():
        code = float(extreme)
        rest = values[values != extreme].astype(float)
        if code and rest.size and _stands_apart(code, values.size - rest.size, rest):
            return code
    return None


def _stands_apart(code: float, count: int, rest: np.ndarray) -> bool:
    levels = np.unique(rest[:: -(-rest.size // SAMPLE)])
    if len(levels) < 3:
        return False
    low, high = float(rest.min()), float(rest.max())
    # The far tail is trimmed, since it may hold an outlier or a second code.
    nearest, tail = (low, 0.9) if code < low else (high, 0.1)
    spread = abs(nearest - float(np.quantile(levels, tail, method="nearest")))
    gap, largest = abs(code - nearest), max(-low, high)
    alone_in_sign = code < 0 <= low or high <= 0 < code

    # Seven digits find a −99.9 that has been through float32.
    if CUSTOMARY.fullmatch(f"{code:.0f}" if code.is_integer() else f"{code:.7g}"):
        if count == 1:
            return code <= -99 and gap > (1 if alone_in_sign else 10) * spread
        return gap > 3 * spread or (code <= -99 and alone_in_sign)
    if not alone_in_sign and low * high >= 0:
        # In a series that grows by factors, the last step is no larger than all the others.
        smallest = float(abs(rest[rest != 0]).min())
        if abs(code) / largest <= 2 * largest / smallest:
            return False
    if abs(code) >= 1e20 and abs(code) > 1e8 * largest:  # a fill value such as 1e30
        return True
    replicated_alike = rest.size == count * len(levels)
    if (
        count == 1
        or replicated_alike
        or (abs(code) < 1e4 * largest and _are_round([code, *levels]))
    ):
        return False
    if alone_in_sign:
        return gap > 10 * spread
    return gap > 50 * spread and abs(code) > 30 * abs(nearest)


def _are_round(levels: list[float]) -> bool:
    """Whether all have two digits at most, as the levels of a design do."""
    return all(f"{level:.2g}" == f"{level:.6g}" or level % 10 == 0 for level in levels)
