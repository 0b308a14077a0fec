"""The separator of a text table, and where its header, its units and its data are."""

import math
import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache

from bootfit.errors import InputError
from bootfit.files.cells import Request
from bootfit.files.doubts import check_first_row, check_header
from bootfit.files.names import all_loose, loose, numbered_name
from bootfit.files.notation import (
    BLANK_MARKERS,
    Notation,
    infer_decimal,
    is_measurement,
    typed_number,
)
from bootfit.files.rows import (
    COMMENT,
    DELIMITERS,
    GAPS,
    JOINED,
    SPACED_CELL,
    SPACES,
    Row,
    split_comments,
    split_rows,
)

SAMPLE_ROWS = 300
#: A line counts as one more row of the sample for each so many characters, up to ``LONG_ROW`` rows.
ROW_LENGTH, LONG_ROW = 2000, 25
#: Of a table with more columns than twice this, only so many at each end show its layout.
EDGE = 50
EXCEL_HINT = re.compile(r'"?sep=(.)"?\1*')
IDENTIFIER = re.compile(r"[+-]?\d{16,}")
# A limit or a flagged value marks a row as data, to be reported and never taken for a header.
QUALIFIED_NUMBER = re.compile(r"[<>~≈≤≥] ?-?[\d.,]+|-?\d[\d.,]*[-:*%]")
UNIT = re.compile(
    r"[\[(](?![\d.,\s-]+[\])]).*[\])]|[%°Å].?|units?|dex|mag|deg\w*|arc(sec|min)|mas|yr|days?|min"
    r"|[MLR]_?(sun|sol|☉)|ppm|counts?|EUR|USD|[$€£]"
    r"|[nuµμmckMG]?(m|s|g|K|V|A|W|J|N|Pa|Hz|eV|pc|Jy|yr|mol|L|erg|rad)(\^?-?\d|[²³]|[/ ·*].+)?"
)


@dataclass(frozen=True)
class Layout:
    delimiter: str
    names: list[str]
    units: list[str]
    loaded: list[int]  # the columns worth reading
    numeric: list[int]  # those that mostly hold numbers
    identifiers: list[int]  # those with whole numbers too long for a double
    first_line: int  # of the data
    notation: Notation
    header: Row | None


def find_layout(lines: list[str], request: Request) -> Layout:
    """The layout under the delimiter with which the first lines look most like a table."""
    lines, stated = lines[: _sample_length(lines)], request.delimiter
    if lines and (hint := EXCEL_HINT.fullmatch(lines[0])):
        stated, lines[0] = stated or hint[1], ""
    text = "".join(lines)
    present = [mark for mark in DELIMITERS if mark in text or mark in (",", SPACES)]
    samples, complaints = [], []
    for delimiter in [stated] if stated else present:
        try:
            samples.append(Sample(lines, delimiter, request))
        except InputError as error:  # quotation marks make sense only under the right delimiter
            complaints.append(error)
    if not stated and any(
        SPACED_CELL.search(" ".join(line[:ROW_LENGTH].split())) for line in lines
    ):
        with suppress(InputError):  # only a header can show that such a space is within a cell
            if (sample := Sample(lines, JOINED, request)).headed:
                samples.append(sample)
    most = max((len(sample.typical) for sample in samples), default=0)
    if complaints and not most:
        raise complaints[0]
    contenders = [sample for sample in samples if 2 * len(sample.typical) >= most]
    return max(contenders, key=Sample.plausibility).layout()


def _sample_length(lines: list[str]) -> int:
    rows = last = 0
    for number, line in enumerate(lines, 1):
        if rows >= SAMPLE_ROWS:
            break
        if line.strip() and not COMMENT.match(line):
            rows, last = rows + min(1 + len(line) // ROW_LENGTH, LONG_ROW), number
    return last


@lru_cache(maxsize=1 << 14)  # every candidate delimiter asks about much the same cells
def _is_number(cell: str) -> bool:
    return (
        typed_number(cell) is not None
        or bool(QUALIFIED_NUMBER.fullmatch(cell))
        or is_measurement(cell)
    )


class Sample:
    """The first rows of a file, split in one way, and what they say about its layout."""

    def __init__(self, lines: list[str], delimiter: str, request: Request) -> None:
        self.delimiter, self.request = delimiter, request
        self.rows = split_rows(lines, delimiter)
        self.comments = list(split_comments(lines, delimiter))
        self.asked = self._places_of_keys()
        with_numbers = [row for row in self.rows if any(map(_is_number, self._seen(row)))]
        # On a tie the later rows win, since titles come first.
        lengths = Counter(len(row.cells) for row in reversed(with_numbers))
        self.length = max(lengths, key=lengths.__getitem__, default=0)
        self.typical = [row for row in with_numbers if len(row.cells) == self.length]
        self.width = max((row.filled_width for row in self.typical), default=0)
        self.numeric = [
            i
            for i in self._examined(self.width)
            if sum(_is_number(row.cells[i]) for row in self.typical)
            > sum(self._is_word(row.cells[i]) for row in self.typical)
        ]
        self.named_header = self._header_with_the_names()
        self.header = self.named_header or self._header_by_shape()
        self.headed = self.header is not None and self._fits(self.header)

    def plausibility(self) -> tuple[bool, bool, bool, int, bool]:
        """How much this looks like the right way to split the lines; larger is better."""
        return (
            self.headed and self.named_header is not None,
            self.length > 1,
            self.headed,
            len(self.typical),
            self._all_numeric,
        )

    def layout(self) -> Layout:
        header = self.header
        body = [row for row in self.rows if row.line > (header.line if header else 0)]
        units: list[str] = []
        if body and header and self._is_units(body[0]):
            units = [re.sub(r"^[\[(](.*)[\])]$|^-$", r"\1", cell) for cell in body.pop(0).cells]
            if len(units) < self.width:  # in a spaced table, a column without a unit has no cell
                units = []
        if not self.typical or not body:
            raise InputError(
                "found no rows of numbers; if there are some, give --delimiter or --encoding, "
                "or put names that start with # or % in quotes"
            )
        if header is None or header in self.comments:
            body = self._without_titles(body)
        width = max(self.width, header.filled_width) if header else self.width
        if header and not self._fits(header):
            raise self._mismatch(header)
        if header is None:
            check_first_row(body, self.numeric)
        elif header is not self.named_header and header not in self.comments:
            check_header(header, self.numeric)
        names = [*(header.cells if header else []), *[""] * width][:width]
        decimal = self.request.decimal or infer_decimal(
            row.cells[i] for row in self.typical if row.line >= body[0].line for i in self.numeric
        )
        return Layout(
            delimiter=self.delimiter,
            names=[name or numbered_name(i) for i, name in enumerate(names)],
            units=[*units, *[""] * width][:width],
            loaded=self._examined(width),
            numeric=self.numeric,
            identifiers=[
                i
                for i in self.numeric
                if any(IDENTIFIER.fullmatch(row.cells[i]) for row in self.typical)
            ],
            first_line=body[0].line,
            notation=self.request.notation(decimal),
            header=header,
        )

    def _places_of_keys(self) -> set[int]:
        """Every column that the request may mean, whichever row proves to be the header."""
        keys = {loose(str(key)) for key in self.request.keys}
        places = {int(n) - 1 for key in keys if (n := key.removeprefix("col")).isdecimal()}
        for row in self.rows + self.comments:
            if len(row.cells) > EDGE and not keys.isdisjoint(names := all_loose(row.cells)):
                places |= {i for i, name in enumerate(names) if name in keys}
        return places

    def _examined(self, width: int) -> list[int]:
        if self.request.whole or width <= 2 * EDGE:
            return list(range(width))
        asked = (i for i in self.asked if 0 <= i < width)
        return sorted({*range(EDGE), *range(width - EDGE, width), *asked})

    def _seen(self, row: Row) -> list[str]:
        return [row.cells[i] for i in self._examined(len(row.cells))]

    @property
    def _all_numeric(self) -> bool:
        return self.numeric == self._examined(self.width)

    def _is_word(self, cell: str) -> bool:
        blank = cell.lower() in BLANK_MARKERS or cell in self.request.missing
        return not (blank or _is_number(cell))

    def _fits(self, row: Row) -> bool:
        return self.width <= len(row.cells) and row.filled_width <= self.length

    def _count(self, row: Row) -> tuple[int, int]:
        """How many numbers and how many words a row has in the numeric columns."""
        cells = [row.cells[i] for i in self.numeric if i < len(row.cells)]
        return sum(map(_is_number, cells)), sum(map(self._is_word, cells))

    def _is_heading(self, row: Row) -> bool:
        numbers, words = self._count(row)
        return self._fits(row) and words > 0 and not numbers

    def _is_units(self, row: Row) -> bool:
        cells = self._seen(row)
        words = [cell for cell in cells if self._is_word(cell)]
        known = sum(UNIT.fullmatch(word) is not None for word in words)
        only_units = known == sum(cell not in ("", "-") for cell in cells)
        return only_units or (self._is_heading(row) and 2 * known >= len(words))

    def _first_data_line(self, after: int = 0) -> float:
        enough = min(2, len(self.numeric))  # one number alone may be a detail such as "Run,3"
        lines = (r.line for r in self.typical if r.line > after and self._count(r)[0] >= enough)
        return next(lines, math.inf)

    def _header_with_the_names(self) -> Row | None:
        wanted = {
            loose(key)
            for key in self.request.keys
            if isinstance(key, str) and not (key.isdecimal() and int(key) <= self.length)
        }
        plain, commented = (
            [row for row in rows if wanted and wanted <= set(all_loose(row.cells))]
            for rows in (self.rows, self.comments)
        )
        # A title may hold the names too, so take the last such row above the data.
        end = self._first_data_line(after=plain[0].line if plain else 0)
        plain = [row for row in plain if row.line < end]
        commented = [row for row in commented if row.line < self._first_data_line()]
        # Prose in a comment never outranks a header that is there for all to see.
        if self._plain_header():
            commented = []
        fitting = [row for row in commented + plain if self._fits(row)]
        return next(reversed(fitting or plain), None)

    def _header_by_shape(self) -> Row | None:
        end = self._first_data_line()
        last_comments = [row for row in self.comments if row.line < end][-2:]
        return self._plain_header() or self._best_heading(last_comments)

    def _plain_header(self) -> Row | None:
        end = self._first_data_line()
        return self._best_heading([row for row in self.rows if row.line < end])

    def _best_heading(self, rows: list[Row]) -> Row | None:
        headings = [row for row in rows if self._is_heading(row)]
        if len(headings) > 1 and self._is_units(headings[-1]):
            headings.pop()
        # Titles and group names leave cells empty or repeat them.
        return max(reversed(headings), key=lambda row: len(set(row.cells) - {""}), default=None)

    def _without_titles(self, rows: list[Row]) -> list[Row]:
        """The rows from the first that may be data, where no header line marks the start."""
        start = next(
            (
                i
                for i, row in enumerate(rows)
                if 2 * sum(map(_is_number, cells := self._seen(row))) >= len(cells)
                or (self._fits(row) and (self._count(row)[0] or not self._count(row)[1]))
            ),
            0,
        )
        if self.header is None and start and rows[start - 1].filled_width > 1:
            above = rows[start - 1]
            split_names = len(above.cells) < self.width and not self._all_numeric
            adjacent = above.line + 1 == rows[start].line
            empty_cells = adjacent and 0 < len(above.cells) - self.width <= 2
            if split_names or empty_cells or self.delimiter not in (SPACES, GAPS):
                raise self._mismatch(above)
        if self.header is None and self._fits(rows[start]) and all(self._count(rows[start])):
            raise InputError(
                f"line {rows[start].line} has both words and numbers above columns of numbers, so "
                "it may be a header or data; choose columns by name, correct it, or give --missing"
            )
        return rows[start:]

    def _mismatch(self, header: Row) -> InputError:
        return InputError(
            f"line {header.line} has {header.filled_width} names, but line {self.typical[-1].line} "
            f"has {self.length} cells; quote any name or number that contains the separator (such "
            "as a space or a decimal comma), fill gaps with NaN, give --delimiter, or put # before "
            "a title"
        )
