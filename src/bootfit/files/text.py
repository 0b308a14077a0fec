"""Tables in delimited or space-aligned text."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np
lazy from pandas.api.types import infer_dtype

from bootfit.errors import InputError
from bootfit.files.cells import Cells, Request
from bootfit.files.doubts import check_comments
from bootfit.files.layout import ROW_LENGTH, SAMPLE_ROWS, Layout, find_layout
from bootfit.files.names import find_column
from bootfit.files.notation import BLANK_MARKERS
from bootfit.files.rows import (
    COMMENT,
    END,
    GAPS,
    JOINED,
    parse,
    parse_lines,
    split_comments,
)
from bootfit.files.source import Source, decode_lines

LARGE_BYTES = 1 << 20  # above this it pays to try the file as it is, before going through its lines


def read_text(source: Source, request: Request) -> Cells:
    @cache
    def from_lines() -> Cells:
        return read_lines(_without_frame(decode_lines(source.read(), request.encoding)), request)

    # pandas checks a row's length only if it converts every column, which the lines avoid.
    wide = not request.whole and max(map(len, source.head.splitlines())) > ROW_LENGTH
    if source.size >= LARGE_BYTES and not wide:
        with suppress(InputError):  # the lines will show what is wrong, and where
            lines = decode_lines(source.head[: source.head.rfind(b"\n") + 1], request.encoding)
            layout = find_layout(lines, request)
            frame = parse(
                source.path or source.open(),  # only a path is read on several threads
                layout.delimiter,
                skiprows=layout.first_line - 1,
                encoding=request.encoding,
                **_types(layout, request),
            )
            if _is_regular(frame, layout, lines[: layout.first_line - 1]):
                return _cells(frame, layout, lambda row: from_lines().locate(row))
    return from_lines()


def read_lines(lines: list[str], request: Request, place: str = "line") -> Cells:
    layout = find_layout(lines, request)
    width = len(layout.names)
    frame, numbers = parse_lines(
        lines, layout.delimiter, layout.first_line, width, layout.loaded, **_types(layout, request)
    )
    _check_lengths(frame, numbers, lines, width, place)
    comments = split_comments(lines, layout.delimiter)
    check_comments(comments, layout.header, width, layout.numeric, range(numbers[0], numbers[-1]))
    return _cells(frame, layout, lambda row: f"{place} {numbers[row]}")


def _types(layout: Layout, request: Request) -> dict[str, Any]:
    """Options with which pandas converts plain numbers, and leaves other columns as text."""
    spelled = {find_column(layout.names, key) for key in request.text_keys}
    plain = set(layout.numeric) - spelled - set(layout.identifiers)
    markers = {form for marker in BLANK_MARKERS for form in (marker, marker.upper())}
    markers |= {"NaN", *(marker for marker in request.missing if not marker[-1:].isdigit())}
    return {
        "decimal": layout.notation.decimal,
        "dtype": {i: object for i in layout.loaded if i not in plain} or None,
        "na_values": dict.fromkeys(plain, markers),
    }


def _is_regular(frame: Any, layout: Layout, preamble: list[str]) -> bool:
    """Whether the file, parsed as it is, had no short row, comment or row of several lines."""
    last = len(layout.names) - 1
    below_header = preamble[layout.header.line if layout.header else 0 :]
    if frame.shape[1] != last + 1 or any(line.count('"') % 2 for line in preamble):
        return False
    if frame[last].hasnans or (frame[last].dtype.kind == "O" and frame[last].eq("").any()):
        return False
    for index in frame.select_dtypes(exclude=["number", "bool"]):
        # pandas infers types piece by piece, and may leave numbers and text in one column.
        if infer_dtype(frame[index]) != "string":
            return False
        text = "".join(frame[index].dropna())
        may_hold_comments = index == 0 or layout.delimiter.isspace()
        if "\n" in text or (may_hold_comments and any(m in text for m in ("#", "%", "---"))):
            return False
    return layout.delimiter not in (GAPS, JOINED) and not any(map(COMMENT.match, below_header))


def _check_lengths(
    frame: Any, numbers: np.ndarray, lines: list[str], width: int, place: str
) -> None:
    beyond = frame.loc[:, width:].to_numpy(object, na_value="")
    ends = beyond == END
    if (misfits := ~ends.any(1) | (~ends & (beyond != "")).any(1)).any():
        row = int(misfits.argmax())
        count = next((i for i, cell in frame.iloc[row].items() if cell == END), "too few")
        raise InputError(
            f"{place} {numbers[row]} has {count} cells where the "
            f"table has {width}, so their columns are ambiguous: {lines[numbers[row] - 1][:80]!r}; "
            "fill gaps with NaN, quote cells that contain the separator, put # before a note or "
            "a total, or give --delimiter"
        )


def _cells(frame: Any, layout: Layout, locate: Callable[[int], str]) -> Cells:
    def column(index: int, part: slice) -> np.ndarray:
        cells = frame[index].iloc[part]
        if cells.dtype.kind in "fiub":
            values = cells.to_numpy()
            values.setflags(write=True)  # nobody else has the frame, so a copy would be wasted
            return values
        codes, distinct = cells.factorize()  # labels repeat, so convert each of them once
        return np.strings.strip(np.array([*distinct.tolist(), ""], str))[
            codes
        ]  # a gap's code is -1

    return Cells(
        layout.names, layout.units, len(frame), column, locate, layout.notation, layout.loaded
    )


def _without_frame(lines: list[str]) -> list[str]:
    """Lines without the bar that opens each row of a Markdown table, which is no column."""
    barred = [line.startswith("|") for line in lines[:SAMPLE_ROWS] if "|" in line]
    return [line.removeprefix("|") for line in lines] if len(barred) > 1 and all(barred) else lines
