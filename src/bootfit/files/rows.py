"""From lines of text to rows of cells."""

import csv
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from bootfit.errors import InputError

SPACES, GAPS = " ", "  "  # any white space; two spaces or more, so that names may hold one
DELIMITERS = ("\t", ";", "|", ",", SPACES, GAPS)  # the least likely to occur by chance come first
# A spreadsheet's error value, such as #N/A, starts a row of data.
COMMENT = re.compile(r"\s*(?:#(?!N/A|DIV/0!|VALUE!|REF!|NUM!|NAME\?|NULL!)|%)[#%]*")
DECORATION = re.compile(r"\s*(?:```\w*|[+|: ]*[-=_]{3}[-=_+|:\s]*|\x1a)?\s*")
END_OF_LINE_COMMENT = re.compile(r"\s#(\s.*|[^\W\d][^\"]*)?$")


class Row(NamedTuple):
    line: int
    cells: list[str]

    @property
    def filled_width(self) -> int:
        """The number of cells, without the empty ones that trailing separators leave."""
        return next((i for i in range(len(self.cells), 0, -1) if self.cells[i - 1]), 0)


def split_rows(lines: Iterable[str], delimiter: str) -> Iterator[Row]:
    """The rows that hold anything, without comments and ruled lines."""
    numbers: list[int] = []  # the lines of the row being read; a quoted cell may span several

    def content() -> Iterator[str]:
        for number, line in enumerate(lines, 1):
            if numbers or not (COMMENT.match(line) or DECORATION.fullmatch(line)):
                numbers.append(number)
                yield _with_single_separators(line, delimiter) + "\n"

    separator = "\t" if delimiter == GAPS else delimiter
    try:
        for cells in csv.reader(content(), delimiter=separator, skipinitialspace=True):
            if len(numbers) > 1 and _swallows_a_row(cells, separator):
                raise csv.Error
            row = Row(numbers[0], [cell.strip() for cell in cells])
            numbers.clear()
            if any(row.cells):
                yield row
    except csv.Error:
        raise InputError(
            f"line {numbers[0]} opens a quotation mark that runs over the rows below it, "
            "or has an enormous cell; close or remove the mark"
        ) from None


def split_comments(lines: Iterable[str], delimiter: str) -> Iterator[Row]:
    """Comment lines as rows, in case one of them is the header."""
    for number, line in enumerate(lines, 1):
        if mark := COMMENT.match(line):
            text = re.sub(r"(?i)^\s*(columns?|fields)\s*:", "", line[mark.end() :])
            # numpy.savetxt leaves the header's separators to the user, who often types spaces.
            separator = delimiter if delimiter in text.strip() else "," if "," in text else SPACES
            for row in split_rows([text.replace('"', "")], separator):
                yield Row(number, row.cells)


def split_marked(lines: Iterable[str], delimiter: str) -> Iterator[Row]:
    """Comment lines split as data would be, with their marks, in case they are data."""
    for number, line in enumerate(lines, 1):
        if mark := COMMENT.match(line):
            for row in split_rows(["_" + line[mark.end() :].replace('"', "")], delimiter):
                first, cells = mark[0].strip() + row.cells[0][1:], row.cells[1:]
                if delimiter in (SPACES, GAPS) and cells and row.cells[0] == "_":
                    first += " " + cells.pop(0)
                yield Row(number, [first, *cells])


def _with_single_separators(line: str, delimiter: str) -> str:
    if delimiter in (SPACES, GAPS):
        line = END_OF_LINE_COMMENT.sub("", line).strip()
        return " ".join(line.split()) if delimiter == SPACES else re.sub(r"\s{2,}", "\t", line)
    return line


def _swallows_a_row(cells: list[str], separator: str) -> bool:
    return any("\n" in cell and cell.count(separator) >= len(cells) - 1 for cell in cells)
