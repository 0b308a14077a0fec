"""Tables in delimited or space-aligned text."""

import re
from collections.abc import Iterable
from itertools import islice

import numpy as np

from bootfit.errors import InputError
from bootfit.files.cells import Cells, Request
from bootfit.files.doubts import check_comments
from bootfit.files.layout import SAMPLE_ROWS, Layout, Sample
from bootfit.files.rows import (
    DELIMITERS,
    GAPS,
    SPACES,
    Row,
    split_comments,
    split_marked,
    split_rows,
)

EXCEL_HINT = re.compile(r'"?sep=(.)"?\1*')


def read_text(lines: list[str], request: Request) -> Cells:
    lines = _without_frame(lines)
    delimiter, layout = find_layout(lines, request)
    return cells_from_rows(split_rows(lines, delimiter), split_marked(lines, delimiter), layout)


def find_layout(lines: list[str], request: Request) -> tuple[str, Layout]:
    """The delimiter under which the first lines look most like a table, and that table's layout."""
    stated = request.delimiter
    if hint := EXCEL_HINT.fullmatch(lines[0]):
        stated, lines = stated or hint[1], ["", *lines[1:]]
    samples, complaints = {}, []
    start = "".join(lines[: 10 * SAMPLE_ROWS])
    present = [mark for mark in DELIMITERS if mark in start or mark in (",", SPACES)]
    for delimiter in [stated] if stated else present:
        try:
            samples[delimiter] = _sample(lines, delimiter, request)
        except InputError as error:  # quotation marks make sense only under the right delimiter
            complaints.append(error)
    most = max((len(sample.typical) for sample in samples.values()), default=0)
    if complaints and not most:
        raise complaints[0]
    contenders = [mark for mark, sample in samples.items() if 2 * len(sample.typical) >= most]
    delimiter = max(contenders, key=lambda mark: samples[mark].plausibility())
    return delimiter, samples[delimiter].layout(spaced=delimiter in (SPACES, GAPS))


def cells_from_rows(
    rows: Iterable[Row], comments: Iterable[Row], layout: Layout, place: str = "line"
) -> Cells:
    width = len(layout.names)
    lines: list[int] = []
    flat: list[str] = []  # a million lists would keep the garbage collector busy
    for row in rows:
        if row.line < layout.first_line:
            continue
        if len(row.cells) < width or any(row.cells[width:]):
            raise InputError(
                f"{place} {row.line} has {len(row.cells)} cells where the table has {width}, so "
                f"their columns are ambiguous: {' | '.join(row.cells)[:80]!r}; fill gaps with NaN, "
                "quote cells that contain the separator, put # before a note or a total, "
                "or give --delimiter"
            )
        lines.append(row.line)
        flat += row.cells[:width]
    check_comments(comments, layout.header, width, layout.numeric, range(lines[0], lines[-1]))
    return Cells(
        names=layout.names,
        units=layout.units,
        n_rows=len(lines),
        column=lambda index, part: np.array(flat[index::width][part], str),
        locate=lambda row: f"{place} {lines[row]}",
        notation=layout.notation,
        free_form=True,
    )


def _sample(lines: list[str], delimiter: str, request: Request) -> Sample:
    rows = list(islice(split_rows(lines, delimiter), SAMPLE_ROWS))
    above = lines[: rows[-1].line] if rows else []
    return Sample(rows, list(split_comments(above, delimiter)), request)


def _without_frame(lines: list[str]) -> list[str]:
    """Lines without the bar that opens each row of a Markdown table, which is no column."""
    barred = [line.startswith("|") for line in lines[:SAMPLE_ROWS] if "|" in line]
    return [line.removeprefix("|") for line in lines] if len(barred) > 1 and all(barred) else lines
