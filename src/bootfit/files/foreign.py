"""Formats that are not read, known by their first bytes so that a message can name them."""

import re

from bootfit.errors import InputError
from bootfit.files.source import Source

_CSV = "save the table as CSV"
_UNPACK = "unpack it, or compress the table with gzip"


def _open_with(reader: str) -> str:
    return f"{_CSV}, or open it in Python with {reader} and pass the arrays"


#: A pattern for the start of the file, what it is, and the remedy. The first match counts.
FOREIGN = (
    (rb"MATLAB \d\.\d MAT-file", "a MATLAB .mat file", _open_with("scipy.io.loadmat")),
    (rb"(.{512})?\x89HDF\r\n", "an HDF5 or netCDF-4 file", _open_with("h5py or xarray")),
    (rb"\x0e\x03\x13\x01", "an HDF4 file", _CSV),
    (rb"CDF[\x01\x02\x05]", "a netCDF file", _open_with("xarray")),
    (
        rb"\xd0\xcf\x11\xe0",
        "an old Excel (.xls) or encrypted Office file",
        "save it as xlsx or CSV",
    ),
    (rb"\x93NUMPY", "a NumPy .npy file", _open_with("numpy.load")),
    (rb"root\0", "a ROOT file", _open_with("uproot")),
    (rb"\$FL[23]@", "an SPSS file", _open_with("pandas.read_spss")),
    (rb"<stata_dta>|[n-s][\x01\x02]\x01\0", "a Stata file", _open_with("pandas.read_stata")),
    (rb"\0{12}\xc2\xea\x81\x60|HEADER RECORD\*{7}", "a SAS file", _open_with("pandas.read_sas")),
    (rb"RD[AXB][23]\n|X\n\0\0\0[\x02\x03]", "an R data file", _CSV),
    (rb"ARROW1\0|FEA1", "an Arrow or Feather file", _open_with("pandas.read_feather")),
    (rb"SQLite format 3\0", "an SQLite database", _open_with("pandas.read_sql")),
    (rb"\x80[\x02-\x05]", "a Python pickle", _CSV),
    (rb"#ASDF \d", "an ASDF file", _open_with("asdf")),
    (rb"CPYU?A \d", "an Origin project", _CSV),
    (rb"%PDF-\d", "a PDF document", "copy the table into a CSV file"),
    (rb"\{\\rtf1", "an RTF document", "save it as plain text"),
    (rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|II\*\0|MM\0\*", "a picture", "give a table or a FITS image"),
    (rb"BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd", "compressed with bzip2, xz or zstd", _UNPACK),
    (rb"7z\xbc\xaf|Rar!\x1a|.{257}ustar[\0 ]", "a 7z, RAR or tar archive", _UNPACK),
    (rb"PK\x03\x04.{26}mimetype", "an OpenDocument file, such as .ods", "save it as xlsx or CSV"),
    (rb"PK\x03\x04.{26}header\.npy", "a saved result", "open it with bootfit.load"),
    (rb"PK\x03\x04.{26}[\w .-]+\.npy", "a NumPy .npz file", _open_with("numpy.load")),
    (rb"PK\x03\x04.*xl/workbook\.bin", "a binary workbook (.xlsb)", "save it as xlsx or CSV"),
    (rb"PK\x03\x04.*word/document\.xml", "a Word document", "copy the table into a CSV file"),
    (rb"PK\x03\x04.{26}(?!.*(xl/|\[Content_Types\]))", "a zip archive", _UNPACK),
    (rb"(?i)\W*<(!doctype html|html|table)\b", "an HTML page", _open_with("pandas.read_html")),
    (rb"\W*<\?xml", "XML, but not a VOTable", _CSV),
    (rb'\s*(\[\s*)?\{\s*"[^"]*"\s*:|\s*\[\s*\[', "JSON", _open_with("pandas.read_json")),
)


def refuse_foreign(source: Source) -> None:
    for pattern, kind, remedy in FOREIGN:
        if re.match(pattern, source.head, re.DOTALL):
            raise InputError(f"{source.name} is {kind}, which bootfit does not read; {remedy}")
