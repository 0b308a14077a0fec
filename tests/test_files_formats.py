"""Published tables, self-describing formats and FITS images."""

import sys

import numpy as np
import pytest
from astropy.io import fits
from astropy.table import MaskedColumn
from astropy.table import Table as AstropyTable

from bootfit.errors import InputError
from bootfit.files import holds_image, read_image, read_table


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
