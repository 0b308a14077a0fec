"""FITS tables and images."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
lazy from astropy.io import fits

from bootfit.errors import InputError
from bootfit.files.cells import Cells, Request
from bootfit.files.formats import cells_from_astropy, choose_sheet, mask_cells, read_astropy
from bootfit.files.source import Source, reading

FITS_SIGNATURE = b"SIMPLE  ="


def holds_image(path: str | os.PathLike[str]) -> bool:
    """Whether a file is for ``read_image`` and not for ``read_table``.

    Parameters
    ----------
    path : path
        Any file; a pipe is not looked into.

    Returns
    -------
    bool
        True for a FITS file with an image and no table.

    Examples
    --------
    >>> bootfit.files.holds_image("run.csv")
    False
    """
    if not os.path.isfile(os.path.expanduser(path)):  # looking into a pipe would use it up
        return False
    source = Source(path)
    if not source.head.startswith(FITS_SIGNATURE):
        return False
    with _open(source) as hdus:
        return any(map(_is_image, hdus)) and not any(map(_is_table, hdus))


def read_image(path: str | os.PathLike[str], hdu: int | str | None = None) -> np.ma.MaskedArray:
    """Read a 2-D FITS image as float64, with its NaN and BLANK pixels masked.

    Parameters
    ----------
    path : path
        The FITS file, which may be gzipped.
    hdu : int or str
        An extension's name or number, where 0 is the primary; by default the first image.

    Returns
    -------
    masked array of shape (rows, columns)
        Surplus axes of length 1 are dropped.

    Examples
    --------
    >>> z = bootfit.read_image("flat.fits")
    >>> y, x = np.indices(z.shape)
    >>> fit = bootfit.fit_surface(x, y, z)
    """
    source = Source(path)
    if not source.head.startswith(FITS_SIGNATURE):
        raise InputError(f"{source.name} is not a FITS file")
    # astropy would scale 16-bit pixels in float32, and ignore BLANK in unsigned ones.
    with _open(source, do_not_scale_image_data=True) as hdus:
        images = {i: part.name for i, part in enumerate(hdus) if _is_image(part)}
        wanted = str(hdu).upper()
        found = [i for i, name in images.items() if hdu is None or wanted in (str(i), name.upper())]
        if not found:
            listing = ", ".join(f"{i} {name!r}" for i, name in images.items())
            raise InputError(
                f"{source.name} has no image in HDU {hdu!r}; its images are {listing}"
                if images
                else f"{source.name} holds no image"
            )
        stored, header = hdus[found[0]].data, hdus[found[0]].header
        pixels = stored.astype(float) * header.get("BSCALE", 1) + header.get("BZERO", 0)
        if stored.dtype.kind != "f" and "BLANK" in header:
            pixels[stored == header["BLANK"]] = np.nan
    if pixels.ndim > 2:
        pixels = pixels.squeeze()
    if pixels.ndim != 2:
        raise InputError(f"the image has shape {stored.shape}; save one 2-D plane of it")
    return np.ma.array(pixels, mask=np.isnan(pixels))


def read_fits_table(source: Source, request: Request) -> Cells:
    with _open(source) as hdus:
        tables = [part for part in hdus if _is_table(part)]
        if not tables:
            raise InputError(f"{source.name} holds no table; an image is read with read_image")
        chosen = choose_sheet([part.name for part in tables], range(len(tables)), request.sheet)
        hdu = tables[chosen]
        # astropy compares TNULL with the scaled values, where the standard means the stored ones.
        stored = np.asarray(hdu.data)
        nulls = {column.name: _nulls(column, stored[column.name]) for column in hdu.columns}
        for column in hdu.columns:
            if stored[column.name].dtype.kind == "S" and not column.format.endswith("A"):
                stored[column.name][nulls[column.name]] = b"0"  # a null need not be a number
            column.null = None
        table = read_astropy(hdu, "fits")
        for name in nulls.keys() & table.colnames:
            if table[name].shape == nulls[name].shape:
                mask_cells(table, name, nulls[name])
        return cells_from_astropy(table, request)


def _nulls(column: Any, stored: np.ndarray) -> np.ndarray:
    """Which cells of a FITS column are undefined, from its values as they are in the file."""
    if stored.dtype.kind == "S":  # text, or any column of an ASCII table
        null = "" if column.null is None else str(column.null).strip()
        return np.isin(np.strings.strip(stored), [b"", null.encode()])
    if column.format.endswith("L"):
        return stored == 0
    if column.null is None or stored.dtype.kind not in "iu":
        return np.zeros(stored.shape, bool)
    nulls, ends = stored == column.null, np.iinfo(stored.dtype)
    if column.bzero == -ends.min != 0 and column.null != ends.max and not nulls.any():
        return stored == column.null + ends.min  # astropy writes an unsigned column's null so
    return nulls


@contextmanager
def _open(source: Source, **options: bool) -> Iterator[Any]:
    with (
        reading(f"{source.name} as FITS"),
        warnings.catch_warnings(action="ignore"),  # about non-standard cards and units
        source.open() as stream,
        fits.open(stream, memmap=False, **options) as hdus,
    ):
        yield hdus


def _is_image(hdu: Any) -> bool:
    return bool(hdu.is_image and hdu.shape)


def _is_table(hdu: Any) -> bool:
    return not hdu.is_image and hasattr(hdu, "columns")
