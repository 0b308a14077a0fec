"""Numbers written to the precision that their errors allow."""

from collections.abc import Iterable
from decimal import Context, Decimal
from math import isfinite
from typing import NamedTuple, Self

#: Enough to write any float64 to any decimal place.
_EXACT = Context(prec=800)


class Precision(NamedTuple):
    """A last decimal place and a power of ten, which a value shares with its errors."""

    #: None where there is no error to round to.
    place: int | None
    exponent: int

    @classmethod
    def of(cls, value: float, spreads: Iterable[float]) -> Self:
        """Two digits of the smallest spread that is positive and finite."""
        spread = min((s for s in spreads if 0 < s < float("inf")), default=0.0)
        size = _decade(max(abs(value) if isfinite(value) else 0.0, spread))
        if not spread:
            return cls(None, 0 if -4 < size < 10 else size)
        place = max(_decade(float(f"{spread:.1e}")) - 1, size - 15)
        return cls(place, size if size < -3 or (size > 4 and place > 0) else 0)

    def digits(self, number: float) -> str:
        """``number`` without the shared power of ten."""
        if not isfinite(number):
            return str(float(number))
        if self.place is None:
            return f"{float(Decimal(float(number)).scaleb(-self.exponent)):z.10g}"
        rounded = _EXACT.quantize(Decimal(float(number)), Decimal(1).scaleb(self.place))
        return f"{rounded.scaleb(-self.exponent):zf}"

    def __call__(self, number: float) -> str:
        scaled = self.exponent and number and isfinite(number)
        return self.digits(number) + (f"e{self.exponent}" if scaled else "")


def beside(number: float, scale: float) -> str:
    """``number`` to a billionth of ``scale``, without trailing zeros."""
    if not isfinite(number):
        return str(float(number))
    rounded = round(float(number), 9 - _decade(scale or number))
    return f"{rounded:z}".removesuffix(".0")


def _decade(number: float) -> int:
    return Decimal(repr(float(number))).adjusted() if number else 0
