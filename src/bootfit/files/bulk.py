"""A fast road through pandas for large text files whose rows are all regular.

Anything irregular sends the file back to the line-by-line reader, which owns the rules for it.
"""

import warnings
from functools import cache
from typing import Any

import numpy as np

from bootfit.files.cells import Cells, Request
from bootfit.files.layout import Layout
from bootfit.files.names import find_column
from bootfit.files.notation import BLANK_MARKERS, LONG
from bootfit.files.rows import COMMENT, SPACES
from bootfit.files.source import Source, decode_lines
from bootfit.files.text import find_layout, read_text

LARGE_BYTES = 1 << 20  # below this, importing pandas costs more than it saves


def read_bulk(source: Source, request: Request) -> Cells | None:
    """The cells of a large UTF-8 file, or None where only the line-by-line reader will do."""
    head = source.head[: source.head.rfind(b"\n") + 1]
    if source.size < LARGE_BYTES or b"\0" in head or head.count(b"\r") != head.count(b"\r\n"):
        return None
    try:
        lines = decode_lines(head, request.encoding)
        delimiter, layout = find_layout(lines, request)
        preamble = lines[: layout.first_line - 1]
        if any(
            COMMENT.match(line) for line in preamble[layout.header.line if layout.header else 0 :]
        ):
            return None  # it may be a row
        if delimiter not in (",", ";", "\t", SPACES) or any(s.count('"') % 2 for s in preamble):
            return None
        frame = _read_frame(source, request, delimiter, layout)
    except (ValueError, OverflowError):  # ours, and those of pandas
        return None
    if not _is_regular(frame, source, delimiter, len(layout.names), preamble, request.whole):
        return None

    @cache
    def line_by_line() -> Cells:
        return read_text(decode_lines(source.read(), request.encoding), request)

    return Cells(
        names=layout.names,
        units=layout.units,
        n_rows=len(frame),
        column=lambda index, part: _as_array(frame[index].iloc[part]),
        locate=lambda row: line_by_line().locate(row),
        notation=layout.notation,
        free_form=True,
    )


def _read_frame(source: Source, request: Request, delimiter: str, layout: Layout) -> Any:
    import pandas as pd

    spelled = {find_column(layout.names, key) for key in request.text_keys}
    markers = {form for marker in BLANK_MARKERS for form in (marker, marker.upper())}
    markers |= {"NaN", *(m for m in request.missing if not m[-1:].isdigit())}
    if delimiter == SPACES:
        markers.remove("")  # so that a short row shows as text
    # Before 3.1 the default parser drops the digits after the 17th, leading zeros included.
    exact = tuple(map(int, pd.__version__.split(".")[:2])) >= (3, 1)
    options: dict[str, Any] = {} if exact else {"float_precision": "round_trip"}
    with warnings.catch_warnings(action="ignore"):
        return pd.read_csv(
            source.path or source.open(),  # only a path is read on several threads
            sep=r"\s+" if delimiter == SPACES else delimiter,
            header=None,
            skiprows=layout.first_line - 1,
            skipinitialspace=True,
            compression=None,
            encoding=request.encoding,
            decimal=layout.notation.decimal,
            dtype=dict.fromkeys(spelled, str) or None,
            keep_default_na=False,
            na_values={i: markers for i in layout.numeric if i not in spelled},
            **options,
        )


def _is_regular(
    frame: Any, source: Source, delimiter: str, width: int, preamble: list[str], whole: bool
) -> bool:
    """Whether pandas padded no short row, and kept no comment, empty row or runaway quotation."""
    from pandas.api.types import infer_dtype

    @cache
    def census() -> dict[str, int]:
        return _count_below(source, preamble, f'{delimiter}"#%')

    def gaps(index: int) -> np.ndarray:
        blank = frame[index].isna().to_numpy()
        return blank | (frame[index] == "").to_numpy() if index in texts else blank

    length = frame.shape[1]
    texts = [i for i in frame if frame[i].dtype.kind not in "fiub"]
    # pandas infers types piece by piece, and may leave numbers and text in one column.
    if length < width or any(infer_dtype(frame[i]) != "string" for i in texts):
        return False
    # Beside a gap, pandas makes floats of identifiers that are too long for them.
    floats = (frame[i].abs() for i in frame if frame[i].dtype.kind == "f" and whole)
    if any(size.hasnans and size.between(LONG, 2.0**64).any() for size in floats):
        return False
    if not all(gaps(i).all() for i in range(width, length)):
        return False
    has_quotes = bool(texts and census()['"'])
    if has_quotes and any(frame[i].str.contains("\n", regex=False).any() for i in texts):
        return False
    may_hide_comments = texts and (0 in texts or delimiter == SPACES)
    marked = may_hide_comments and (census()["#"] or census()["%"])
    if marked and (delimiter == SPACES or frame[0].str.match(r"\s*[#%]").any()):
        return False
    empty = gaps(length - 1)
    if not empty.any():
        return True
    for index in reversed(range(length - 1)):
        if not (empty := empty & gaps(index)).any():
            break
    else:
        return False
    if delimiter == SPACES:
        return length - 1 not in texts
    quoted = sum(frame[i].str.count(delimiter).sum() for i in texts) if has_quotes else 0
    return bool(census()[delimiter] - quoted == len(frame) * (length - 1))


def _count_below(source: Source, preamble: list[str], characters: str) -> dict[str, int]:
    counts = {mark: -"".join(preamble).count(mark) for mark in characters}
    with source.open() as stream:
        while block := stream.read(1 << 18):
            for mark in counts:
                if ord(mark) in block:
                    counts[mark] += int(np.count_nonzero(np.frombuffer(block, "u1") == ord(mark)))
    return counts


def _as_array(series: Any) -> np.ndarray:
    if series.dtype.kind in "fiub":
        values = series.to_numpy()
        values.setflags(write=True)  # nobody else has the frame, so a copy would be wasted
        return values
    codes, distinct = series.factorize()  # labels repeat, so convert each of them once
    return np.strings.strip(np.array([*distinct.tolist(), ""], str))[codes]  # a gap's code is -1
