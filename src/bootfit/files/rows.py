"""From lines of text to cells, by pandas' parser."""

import io
import re
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
lazy import pandas as pd

from bootfit.errors import InputError
from bootfit.files.source import reading

SPACES, GAPS = " ", "  "  # any white space; two spaces or more, so that names may hold one
JOINED = "   "  # any white space but that within a date, a limit or a value with its error
SPACED_CELL = re.compile(
    r"(?<!\S)(?:\S+ (?:±|\+/?-) \S+|[<>≤≥]=? \S+|\S+ \d\d?:\d\d\S*(?: [AaPp][Mm]\b)?"
    r"|(?:\d\d? [A-Za-z]{3,9}|[A-Za-z]{3,9} \d\d?,) \d{4}\b(?: \d\d?:\d\d\S*)?)"
)
JOINED_CELL = re.compile(rf'"[^"]*"|{SPACED_CELL.pattern}|\S+')
DELIMITERS = ("\t", ";", "|", ",", SPACES, GAPS)  # the least likely to occur by chance come first
# A spreadsheet's error value, such as #N/A, starts a row of data.
COMMENT = re.compile(r"\s*(?:#(?!N/A|DIV/0!|VALUE!|REF!|NUM!|NAME\?|NULL!)|%)[#%]* ?")
DECORATION = r"\s*(?:```\w*|[+|: ]*[-=_]{3}[-=_+|:\s]*|\x1a)\s*"
END_OF_LINE_COMMENT = re.compile(r"\s#(\s.*|[^\W\d][^\"]*)?$")
#: A cell added to every line. pandas pads a short row in silence, and this shows where it ended.
END = "\x03"


class Row(NamedTuple):
    line: int
    cells: list[str]
    mark: str = ""  # what opens a comment, with the space after it if there is one

    @property
    def filled_width(self) -> int:
        """The number of cells, without the empty ones that trailing separators leave."""
        return next((i for i in range(len(self.cells), 0, -1) if self.cells[i - 1]), 0)


def parse(stream: Any, delimiter: str, **options: Any) -> Any:
    """A data frame with numbered columns, in which only what ``options`` name is a gap."""
    with reading("the table"), warnings.catch_warnings(action="ignore"):
        return pd.read_csv(
            stream,
            sep=r"\s+" if delimiter == SPACES else delimiter,
            header=None,
            skipinitialspace=True,
            keep_default_na=False,
            compression=None,
            **options,
        )


def parse_lines(
    lines: Sequence[str],
    delimiter: str,
    first: int = 1,
    width: int = 0,
    loaded: Sequence[int] = (),
    **options: Any,
) -> tuple[Any, np.ndarray]:
    """The rows from line ``first`` on, each closed by ``END``, and the line on which each starts.

    Comments, ruled lines and empty rows are left out. ``width`` is the number of columns, or 0
    for a sample, which may have been cut in the middle of a quotation. Of those columns,
    only the ``loaded`` ones need be in the result.
    """
    numbers, kept, separator = _content(lines, delimiter, first)
    longest = max((line.count(separator) + 1 for line in kept), default=0)
    line_end = f"{separator}{END}\n"
    # The quotation mark of a spare last row closes any that is still open, and is text otherwise.
    spare = f"NaN{separator}" * max(longest, width) + f'{END}"'
    content, names = line_end.join([*kept, spare]).encode(), range(max(longest, width) + 1)
    # In pieces, a column's type would change from one to the next.
    options |= {"names": names, "index_col": False, "low_memory": False}
    used = [*loaded, *names[width:]] if len(loaded) < width else None
    frame = parse(io.BytesIO(content), separator, usecols=used, **options)
    if used and len(frame) <= len(kept):  # the line breaks may be in any column
        frame = parse(io.BytesIO(content), separator, **options)
    spans = np.ones(len(frame), int)
    if len(frame) <= len(kept):  # some quoted cells run over several lines
        for row, cells in enumerate(frame.to_numpy().tolist()):
            texts = [cell for cell in cells if isinstance(cell, str) and line_end in cell]
            spans[row] += sum(text.count(line_end) for text in texts)
            if row == len(frame) - 1:
                runs_over = bool(texts and width)
            else:
                seen = [text.replace(line_end, "").count(separator) for text in texts]
                runs_over = max(seen, default=-1) >= len(cells_of(cells)) - 1
            if runs_over:
                raise InputError(
                    f"line {numbers[spans[:row].sum()]} opens a quotation mark that runs over the "
                    "rows below it; close or remove the mark"
                )
        frame = frame.replace(re.escape(line_end), "\n", regex=True)
    return frame[:-1], np.array(numbers, int)[(np.cumsum(spans) - spans)[:-1]]


def _content(lines: Sequence[str], delimiter: str, first: int) -> tuple[list[int], list[str], str]:
    """The numbers of the lines that hold cells, those lines, and what now separates their cells."""
    skipped = re.compile(rf'{COMMENT.pattern}|{DECORATION}$|(?:[\s{re.escape(delimiter)}]|"")*$')
    numbers = [n for n, line in enumerate(lines, 1) if n >= first and not skipped.match(line)]
    separator = delimiter if len(delimiter.encode()) == 1 else "\t"
    return numbers, [_separated(lines[n - 1], delimiter, separator) for n in numbers], separator


def cells_of(row: list[Any]) -> list[Any]:
    """The cells that a row of ``parse_lines`` had in the file."""
    return row[: row.index(END)] if END in row else row


def split_rows(lines: Sequence[str], delimiter: str) -> list[Row]:
    numbers, kept, separator = _content(lines, delimiter, 1)
    # pandas has a price for each column, so it is kept for quotes that change where cells end.
    mark = re.escape(separator)
    quoted = re.compile(rf'"(?<![^{mark}]")([^"{mark}]+)"(?![^{mark}])')
    kept = [quoted.sub(r"\1", line) for line in kept]
    rows = [line.split(separator) for line in kept]
    if any('"' in line for line in kept):
        frame, starts = parse_lines(lines, delimiter, dtype=object)
        numbers, rows = starts.tolist(), list(map(cells_of, frame.to_numpy().tolist()))
    return [Row(n, list(map(str.strip, cells))) for n, cells in zip(numbers, rows, strict=True)]


def split_comments(lines: Sequence[str], delimiter: str) -> Iterator[Row]:
    """Comment lines as rows, in case one of them is a header or data."""
    for number, line in enumerate(lines, 1):
        if mark := COMMENT.match(line):
            text = re.sub(r'(?i)^\s*(columns?|fields)\s*:|"', "", line[mark.end() :])
            # numpy.savetxt leaves the header's separators to the user, who often types spaces.
            own = delimiter if delimiter in text.strip() else "," if "," in text else SPACES
            cells = [cell.strip() for cell in _separated(text, own, END).split(END)]
            if any(cells):
                yield Row(number, cells, mark[0].lstrip())


def _separated(line: str, delimiter: str, separator: str) -> str:
    """The line with one ``separator`` between each cell and the next."""
    if delimiter not in (SPACES, GAPS, JOINED):
        return line.replace(delimiter, separator).rstrip(" " if separator == "\t" else None)
    line = (END_OF_LINE_COMMENT.sub("", line) if "#" in line else line).strip()
    if delimiter == JOINED:
        return separator.join(JOINED_CELL.findall(" ".join(line.split())))
    return separator.join(line.split() if delimiter == SPACES else re.split(r"\s{2,}", line))
