"""Published tables, self-describing formats and FITS images."""

import sys

import numpy as np
import pandas as pd
import pytest
from astropy.io import fits
from astropy.table import MaskedColumn
from astropy.table import Table as AstropyTable
from scipy.io import savemat

from bootfit.errors import InputError
from bootfit.files import holds_image, read_image, read_table


def listed(table):
    return {name: table[name].tolist() for name in table}


def test_machine_readable_table(reference):
    path = reference / "tables" / "van_den_bosch_2016.mrt"
    table = read_table(path)
    assert (table.n_rows, len(table), table["Name"][0]) == (245, 20, "3C120")
    assert (table["sigma"][0], table[8][0], table.units["Dist"]) == (2.21, 2.21, "Mpc")
    assert (table["E_BHMass"][-2], table["e_BHMass"][-2]) == (0.36, 5.96)
    assert path.read_text().splitlines()[int(table.locate(1)[5:]) - 1].startswith("3C390.3")
    for rule in ("f_Name==", "f_Name!=1"):
        used = read_table(path, ["BHMass"], where=[rule])
        assert (used.n_rows, used.n_filtered) == (230, 15)


def test_table_with_a_prose_header(reference):
    table = read_table(reference / "tables" / "mcconnell_ma_2013.dat")
    assert (table.n_rows, len(table), table.locate(0)) == (73, 8, "line 10")
    assert (table[1][0], table["col5"][-1], table["8"][4]) == (4.1, 107, 3.07e11)


@pytest.mark.parametrize("suffix", ["ecsv", "fits", "fits.gz", "mrt"])
def test_astropy_formats(tmp_path, suffix):
    table = AstropyTable({"g": ["007", "b", "b"], "x": [1.5, -99.9, 3]})
    if suffix != "mrt":  # astropy cannot write float32 in that format
        table["x"] = table["x"].astype("float32")
    table["y"] = MaskedColumn([4, 5, 6], mask=[False, False, True], unit="km")
    path = tmp_path / f"table.{suffix}"
    table.write(path, format="ascii.mrt" if suffix == "mrt" else None)
    loaded = read_table(path, ["X", 3], labels=["g"], missing=[-99.9])
    assert (loaded["x"].tolist(), loaded["y"].tolist()) == ([1.5, None, 3], [4, 5, None])
    assert (loaded["g"][0], loaded["x"].dtype, loaded.units) == ("007", np.float64, {"y": "km"})
    assert not holds_image(path)


def test_vector_columns_are_refused_only_when_asked_for(tmp_path):
    AstropyTable({"x": [1.0, 2.0], "v": np.eye(2)}).write(tmp_path / "t.fits")
    assert list(read_table(tmp_path / "t.fits")) == ["x"]
    with pytest.raises(InputError, match="array in each row"):
        read_table(tmp_path / "t.fits", ["v"])


def test_parquet(tmp_path):
    parquet = pytest.importorskip("pyarrow.parquet")
    import pyarrow

    columns = {"g": [7, None, 8], "x": [1.5, None, 3.0], "s": ["a", None, "b"]}
    parquet.write_table(pyarrow.table(columns), tmp_path / "t.parquet")
    table = read_table(tmp_path / "t.parquet", labels=["g"])
    assert {name: table[name].tolist() for name in table} == columns | {"g": ["7", None, "8"]}


def test_parquet_from_astropy_keeps_its_masks_and_units(tmp_path):
    pytest.importorskip("pyarrow")
    gap = [False, True, False]
    columns = {"x": MaskedColumn([1.5, 2, 3], mask=gap, unit="km")}
    columns |= {"n": MaskedColumn([4, 5, 6], mask=gap), "g": MaskedColumn(list("abc"), mask=gap)}
    AstropyTable(columns).write(tmp_path / "t.parquet")
    table = read_table(tmp_path / "t.parquet")
    assert listed(table) == {"x": [1.5, None, 3], "n": [4, None, 6], "g": ["a", None, "c"]}
    assert table.units == {"x": "km"}


@pytest.mark.parametrize("kind", ["parquet", "categories", "fits", "ecsv", "xlsx"])
@pytest.mark.parametrize("first", [5853498713190525696, 2**63])
def test_long_identifiers_keep_every_digit(tmp_path, kind, first):
    ids, path = [first, first + 1, None, first + 2], tmp_path / f"t.{kind}"
    if kind == "xlsx":  # its numbers are doubles, so such identifiers are kept as text
        book = pytest.importorskip("openpyxl").Workbook()
        for row in [("x", "id"), *enumerate(label and str(label) for label in ids)]:
            book.active.append(row)
        book.save(path)
    elif kind in ("fits", "ecsv"):
        filled = np.array([label or 0 for label in ids], "u8" if first >= 2**63 else "i8")
        AstropyTable({"x": range(4), "id": MaskedColumn(filled, mask=filled == 0)}).write(path)
    else:
        parquet = pytest.importorskip("pyarrow.parquet")
        import pyarrow

        column = pyarrow.array(ids, pyarrow.uint64())
        column = column.dictionary_encode() if kind == "categories" else column
        parquet.write_table(pyarrow.table({"x": range(4), "id": column}), path)
    assert read_table(path)["id"].tolist() == ids
    assert read_table(path, labels="id")["id"].tolist() == [label and str(label) for label in ids]
    assert read_table(path, "x", where=f"id>{first}")["x"].tolist() == [1, 3]
    assert read_table(path, "x", where=f"id=={first + 1}")["x"].tolist() == [1]


def test_fits_nulls_are_the_stored_values(tmp_path):
    stored = np.int16([100, -32768, 300])
    columns = [fits.Column(name, "I", array=stored) for name in ("scaled", "unsigned")]
    columns += [fits.Column("twice", "I", array=np.int16([2, 4, 6]))]
    hdu = fits.BinTableHDU.from_columns([*columns, fits.Column("flag", "L", array=[1, 1, 0])])
    hdu.writeto(path := tmp_path / "t.fits")
    with fits.open(path, "update") as hdus:
        hdus[1].header.update(TNULL1=-32768, TSCAL1=0.01, TZERO1=10.0, TNULL2=-32768)
        hdus[1].header.update(TZERO2=32768, TNULL3=4, TSCAL3=2.0)
    data = bytearray(path.read_bytes())
    data[2 * 2880 + 7 + 6] = 0  # the second row's flag
    path.write_bytes(data)
    assert listed(read_table(path)) == {
        "scaled": [11, None, 13],
        "unsigned": [32868, None, 33068],
        "twice": [4, None, 12],
        "flag": [1, None, 0],
    }


@pytest.mark.parametrize("null", ["-99", "*", "NULL", ""])
def test_an_ascii_fits_table_with_nulls(tmp_path, null):
    columns = [fits.Column("n", "I6", array=[1, 777, 3], null=null or None)]
    columns += [fits.Column("x", "F6.1", array=[1.5, 777, 3.5], null=null or None, unit="m")]
    columns += [fits.Column("g", "A6", array=["a", "777.00", "c"], null=null or None)]
    fits.TableHDU.from_columns(columns).writeto(path := tmp_path / "t.fits")
    data = path.read_bytes()
    for cell in (b"777.00", b" 777.0", b"   777"):
        data = data.replace(cell, null.ljust(6).encode())
    path.write_bytes(data)
    table = read_table(path)
    assert listed(table) == {"n": [1, None, 3], "x": [1.5, None, 3.5], "g": ["a", None, "c"]}
    assert table.units == {"x": "m"}


def test_a_journal_table_may_spell_its_null_in_any_way(tmp_path):
    rule = "-" * 80
    (tmp_path / "t.mrt").write_text(
        f"Title: T\n{'=' * 80}\nByte-by-byte Description of file: t.txt\n{rule}\n"
        f"   Bytes Format Units  Label  Explanations\n{rule}\n"
        "   1-  6 F6.2   mag    V      ?=-99 Magnitude\n"
        "   8- 12 F5.1   ---    z      *[0/5]?=9.90 Redshift\n"
        "  14- 16 I3     ---    n      ?=0.0 Count\n"
        f"  18- 22 F5.1   km/s   v      Velocity\n{rule}\n"
        " 12.50   0.5   4 -99.0\n-99.00   9.9   0   1.0\n"
    )
    table = read_table(tmp_path / "t.mrt")
    assert listed(table) == {"V": [12.5, None], "z": [0.5, None], "n": [4, None], "v": [-99, 1]}
    assert table.units["V"] == "mag"


def test_workbook(tmp_path):
    book = pytest.importorskip("openpyxl").Workbook()
    for row in [["Run 3"], [], ["g", "x", "y"], ["007", 1.5, 2], ["b", None, 4], ["c", 3, "=1+1"]]:
        book.active.append(row)
    book.create_sheet("Other").append(["z"])
    book["Other"].append([9])
    path = tmp_path / "t.xlsx"
    book.save(path)
    table = read_table(path, ["x"], labels=["g"], sheet=1)
    assert (table["x"].tolist(), table["g"][0], table.locate(1)) == ([1.5, None, 3], "007", "row 5")
    assert read_table(path, sheet="other")["z"].tolist() == [9]
    for sheet, message in [(None, "--sheet"), ("absent", "'Other'"), (1, "row 6, column 'y'")]:
        with pytest.raises(InputError, match=message):
            read_table(path, ["y"], sheet=sheet)


def test_a_workbook_cell_may_hold_any_text(tmp_path):
    book = pytest.importorskip("openpyxl").Workbook()
    names = ['5" disk', "a\tb", "two\nlines"]
    for row in [["# a note"], ["name", "mass\n(kg)"], *zip(names, [1, 2, 4], strict=True)]:
        book.active.append(row)
    book.save(path := tmp_path / "t.xlsx")
    table = read_table(path)
    assert listed(table) == {"name": names, "mass\n(kg)": [1, 2, 4]}
    assert table.locate(2) == "row 5"
    book.active.append(["#ff0000", 8])
    book.save(path)
    with pytest.raises(InputError, match="6 may be a comment"):
        read_table(path)


@pytest.mark.parametrize(
    ("start", "module", "extra"),
    [(b"PAR1\x15", "pyarrow.parquet", "parquet"), (b"PK\3\4", "openpyxl", "xlsx")],
)
def test_a_missing_extra_is_named(tmp_path, monkeypatch, start, module, extra):
    (tmp_path / "t").write_bytes(start)
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(InputError, match=rf"pip install \"\.\[{extra}\]\""):
        read_table(tmp_path / "t")


@pytest.mark.parametrize(
    "start", [b"PAR1\x15", b"PK\3\4", b"SIMPLE  =", b"\x1f\x8b", b"# %ECSV 1.0\n"]
)
def test_damaged_files_are_refused(tmp_path, start):
    (tmp_path / "t").write_bytes(start + b" damaged")
    with pytest.raises(InputError):
        read_table(tmp_path / "t")


def test_images(tmp_path):
    scaled = fits.ImageHDU(np.int16([[[1, -1], [3, 4]]]), name="COUNTS")
    scaled.header.update(BLANK=-1, BSCALE=0.1, BZERO=1e6)
    plain, cube = fits.ImageHDU(np.float32([[1, np.nan]])), fits.ImageHDU(np.ones((2, 2, 2)))
    path = tmp_path / "image.fits"
    fits.HDUList([fits.PrimaryHDU(), plain, scaled, cube]).writeto(path)
    assert holds_image(path)
    assert (read_image(path).tolist(), read_image(path).dtype) == ([[1, None]], np.float64)
    assert read_image(path, "counts").tolist() == [[1e6 + 0.1, None], [1e6 + 0.3, 1e6 + 0.4]]
    for hdu, message in [(3, "2-D plane"), (9, "its images are")]:
        with pytest.raises(InputError, match=message):
            read_image(path, hdu)
    with pytest.raises(InputError, match="holds no table"):
        read_table(path)


@pytest.mark.parametrize(
    "options",
    [
        {"format": "ipac"},
        {"format": "votable"},
        {"format": "votable", "tabledata_format": "binary2"},
    ],
)
def test_ipac_and_votable(tmp_path, options):
    table = AstropyTable(
        {"name": ["NGC 1", "007"], "x": [1.5, 2.5], "n": np.ma.array([3, 4], mask=[0, 1])}
    )
    table["x"].unit, table.meta["comments"] = "km", ["made by hand"]
    table.write(tmp_path / "t.dat", **options)
    found = read_table(tmp_path / "t.dat")
    assert [c.tolist() for c in found.values()] == [["NGC 1", "007"], [1.5, 2.5], [3, None]]
    assert found.units == {"x": "km"}


@pytest.mark.parametrize(
    ("write", "name"),
    [
        (lambda file: np.save(file, np.eye(2)), r"NumPy \.npy"),
        (lambda file: np.savez(file, x=np.eye(2)), r"NumPy \.npz"),
        (lambda file: savemat(file, {"x": np.eye(2)}), "MATLAB"),
        (lambda file: pd.DataFrame({"x": [1]}).to_stata(file), "Stata"),
        (lambda file: pd.DataFrame({"x": [1]}).to_stata(file, version=118), "Stata"),
        (lambda file: pd.DataFrame({"x": [1]}).to_feather(file), "Feather"),
        (lambda file: pd.DataFrame({"x": [1]}).to_pickle(file), "pickle"),
        (lambda file: pd.DataFrame({"x": [1, 2]}).to_json(file), "JSON"),
        (lambda file: pd.DataFrame({"x": [1]}).to_csv(file, compression="zip"), "zip archive"),
        (lambda file: pd.DataFrame({"x": [1]}).to_csv(file, compression="bz2"), "bzip2"),
        (lambda file: file.write(b"\x89HDF\r\n\x1a\n" + bytes(99)), "HDF5"),
        (lambda file: file.write(b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1"), r"\.xls"),
        (lambda file: file.write(b"%PDF-1.7\n1 0 obj\n2 0 obj\n"), "PDF"),
    ],
)
def test_a_format_that_is_not_read_is_named(tmp_path, write, name):
    with open(tmp_path / "data", "wb") as file:
        write(file)
    with pytest.raises(InputError, match=f"{name}.*does not read"):
        read_table(tmp_path / "data")
