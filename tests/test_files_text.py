"""Text tables give the clean file's numbers, or a message that names the cause."""

import io
import subprocess
import sys

import numpy as np
import pytest

from bootfit.errors import InputError
from bootfit.files import read_table

X, Y = [1.5, 2.25, 3.0, 4.5], [2.25, -4.5, 6.125, 1e-3]
CSV = "x,y\n1.5,2.25\n2.25,-4.5\n3,6.125\n4.5,1e-3\n"
BODY = CSV.partition("\n")[2]
SPACED = CSV.replace(",", "   ")
EUROPEAN = CSV.replace(",", ";").replace(".", ",")


def each_line(template, text=CSV):
    return "".join(template.format(line) + "\n" for line in text.splitlines())


@pytest.fixture(params=["small", "large"])
def read(request, tmp_path, monkeypatch):
    """Every rule must hold on the road that large files take, too."""
    if request.param == "large":
        monkeypatch.setattr("bootfit.files.text.LARGE_BYTES", 0)

    def read(content, columns=("x", "y"), **options):
        path = tmp_path / "table.txt"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, columns, **options)

    return read


SAME_TABLE = {
    "clean": CSV,
    "semicolons": CSV.replace(",", ";"),
    "tabs": CSV.replace(",", "\t"),
    "pipes": CSV.replace(",", " | "),
    "markdown": "|x|y|\n|---|---|\n" + each_line("|{}|", BODY.replace(",", "|")),
    "spaces": each_line("  {} ", SPACED),
    "spaces and tabs": SPACED.replace("3   ", "3\t \t"),
    "aligned by tabs": CSV.replace(",", "\t").replace("x\t", "x\t\t"),
    "padded with NULs": CSV.replace("6.125", "6.125\0"),
    "space after comma": CSV.replace(",", ", "),
    "decimal commas": EUROPEAN,
    "decimal commas and spaces": EUROPEAN.replace(";", " "),
    "decimal commas in quotes": each_line('"{}"', EUROPEAN.replace(";", '","')),
    "commented header": "# made by hand\n# " + SPACED,
    "commented header and units": "# x y\n# (km/s) (mag)\n" + SPACED.partition("\n")[2],
    "commented header with other separator": "# x y\n" + BODY,
    "comment that holds the names": "# y x\n" + SPACED,
    "comments between rows": CSV.replace("3,", "# 9,9\n\n  \n3,"),
    "a second block with the same header": "# " + SPACED.replace("3   ", "\n# x y\n3   "),
    "a row made a comment": CSV.replace("3,", "#9,9\n%8,8\n3,"),
    "comment after a row": SPACED.replace("6.125", "6.125 # check"),
    "title": "Results of run 3, final\n\n" + CSV,
    "title that holds the names": "y against x\n" + SPACED,
    "export details": "Run,3\nOperator,Ann\n,\n" + CSV,
    "group names": "Data,\n" + CSV,
    "units": "x,y\nkm/s,[mag]\n" + BODY,
    "no units": "x,y\n-,-\n" + BODY,
    "ruled": SPACED.replace("y\n", "y\n---  ---\n"),
    "trailing separators": each_line("{},") + ",,\n,,\n",
    "trailing separators below the header": "x,y\n" + each_line("{},", BODY),
    "quoted": each_line('"{}"', CSV.replace(",", '","')),
    "excel hint": "sep=;\n" + EUROPEAN,
    "unicode minus": CSV.replace("-", "−"),
    "fortran": CSV.replace("1e-3", "1.0D-03"),
    "crlf": CSV.replace("\n", "\r\n"),
    "cr": CSV.replace("\n", "\r"),
    "no last line end": CSV.strip(),
    "capitals": CSV.upper(),
    "bom": CSV.encode("utf-8-sig"),
    "utf-16": CSV.replace(",", "\t").encode("utf-16"),
    "cp1252": ("Größe in µm\n" + EUROPEAN).encode("cp1252"),
}


@pytest.mark.parametrize("keys", [("x", "y"), (1, "2"), None], ids=["names", "numbers", "whole"])
@pytest.mark.parametrize("variant", SAME_TABLE)
def test_variants_give_the_clean_table(read, variant, keys):
    table = read(SAME_TABLE[variant], keys)
    assert [name.lower() for name in table] == ["x", "y"]
    assert (table["x"].tolist(), table[2].tolist()) == (X, Y)


@pytest.mark.parametrize(
    ("content", "columns", "message"),
    [
        (CSV + "Total,10,25\n", "x", "line 6 has 3 cells"),
        (CSV + "Total,25\n", "y", "line 6 is labelled 'Total'"),
        ("n,x,y\na,1,3\nb,2,4\nc,7,18\nTotal,10,25\n", ["x", "y"], "--where 'n!=Total'"),
        ("n,x,y\na,1,3\nb,2,4\nMean:,1.5,3.5\nSD,1,1\n", ["x", "y"], "line 4 is labelled"),
        (CSV + "11.25,3.876\n", ["x", "y"], "line 6 is the sum"),
        (each_line("a,{}") + "all,2.81,0.97\n", ["x", "y"], "line 6 is the mean"),
        (CSV.replace("6.125", "abc"), "y", "line 4, column 'y': 'abc' is not a number"),
        (CSV.replace("6.125", "1_0"), "y", "'1_0' is not a number"),
        (CSV.replace("1.5,2.25", "bad,worse"), ["x", "y"], "line 2, column 'x'"),
        (CSV.replace("1.5,2.25", "~1,~2"), [1, 2], "line 2, column 'x'"),
        ("n,x,y\n#1,1,2\nb,3,4\n", "x", "line 2 may be a comment"),
        ("c,x,y\nred,1,2\n#ff0000,3,4\n", "x", "line 3 may be a comment or a row named '#ff0000'"),
        ("c x y\n%CO2 1 2\nN2 3 4\n", "x", "line 2 may be a comment"),
        ("c;x;y\nN2;3;4\n% CO2;1,5;2\n", "x", "line 3 may be a comment"),
        ("#a,1,2\nb,3,1\nc,5,6\n", [2, 3], "line 1 may be a comment"),
        ("c,x\n" + "a,1\n" * 400 + "#b,2\nc,3\n", "x", "line 402 may be a comment"),
        ("c,x,y\n#ff0000,1,2\n#00ff00,3,4\n", "x", "start with # or %"),
        ("name,2019,2020\na,1,2\nb,3,5\n", [2, 3], "line 1 may be a header or data"),
        ("name,2020,2010\na,1500,2500\nb,2300,1900\n", [2, 3], "may be a header or data"),
        ("id,400,500\na,3,2\nb,5,7\nc,8,1\n", [2, 3], "may be a header or data"),
        ("0,1\n0.5,2.5\n0.1,0.2\n0.7,0.3\n", [1, 2], "may be a header or data"),
        ("1.0[1],2.0[1]\n" + BODY, [1, 2], "line 1 may be a header or data"),
        ("x,y\n1 / 2,3 / 1\n" + BODY, [1, 2], "line 2 may be a header or data"),
        ("1.5 kg,$20\n" + BODY, [1, 2], "line 1 may be a header or data"),
        ("# x y\n1 2\n3 4\n\n# y x\n5 6\n", ["x", "y"], "line 5 seems to head a second block"),
        ("x,y\n1,2\n3,4\n#Y,X\n5,6\n", [1, 2], "line 4 seems to head a second block"),
        ("# x y\n1,2\n3,4\n# x z\n5,6\n", [1, 2], "line 4 seems to head a second block"),
        ("a b c\n1   3\n  2 4\n", [1, 2], "3 names.*2 cells"),
        ("x,y\n1,2\n3\n4,1D0\n", "x", "line 3 has 1 cells"),
        ("x,y\n#DIV/0!,1\n2,3\n4,5\n", "x", "line 2, column 'x'"),
        ("x;y\n1;1,234\n2;2,345\n", "y", "'1,234' is ambiguous.*--decimal"),
        ("x;y\n1,5;1.234\n2,5;987\n", "y", "'1.234' is ambiguous"),
        ("x;y\n1.5;2.5\n2.5;3,5\n", "y", "line 3.*decimal mark"),
        ("x,y\n1,5,2,25\n2,5,3,75\n", ["x", "y"], "2 names.*4 cells.*decimal comma"),
        ("x,y\n1,5,2,25\n2,5,3,75\n", [1, 2], "2 names.*4 cells"),
        ("x y z\n1 2 3\n4   6\n7 8 9\n", "x", "line 3 has 2 cells"),
        ("x,y,z\n1,2,3\n4,6\n7,8,9\n", "x", "line 3 has 2 cells"),
        ("1 2\n3 4 5\n6 7 8\n", 1, "line 1 has 2 cells"),
        ("n x y\nNGC 1 2 3\nNGC 4 5 6\n", [2, 3], "3 names.*4 cells"),
        ("t,10,20\n1,2,3\n4,5,6\n", [2, 3], "may be a header or data"),
        ('n,x\na,0\n",1\n",2\nb,3\n', "x", "quotation mark"),
        (CSV + CSV, "x", "line 6, column 'x'"),
        (CSV, "z", "no column 'z'; the columns are 1 'x', 2 'y'"),
        (CSV, 0, "no column 0"),
        (BODY, "x", "no header line"),
        ("x,x\n1,2\n", "x", "ambiguous"),
        ("E_x,e_x\n1,2\n", "E_X", "ambiguous"),
        ("x,y\n", "x", "no rows of numbers"),
        ("", "x", "is empty"),
        (bytes(range(256)) * 4, "x", "binary"),
        (CSV.encode("utf-16-le"), "x", "--encoding"),
        ("время;масса\n1;2\n".encode("cp1251"), [1, 2], "--encoding cp1251"),
        ('n,x\na,0\nb,1\n"c,2\nd,3\n', "x", "line 4 opens a quotation mark"),
        ('n,x\na,0\nb,"1', "x", "line 3 opens a quotation mark"),
        ("x,y\n1,2\n3,4\n5,6,7\n", "x", "line 4 has 3 cells"),
    ],
)
def test_doubtful_files_are_refused(read, content, columns, message):
    with pytest.raises(InputError, match=message):
        read(content, columns)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"encoding": "klingon"}, "--encoding"),
        ({"delimiter": "ab"}, "--delimiter"),
        ({"decimal": ";"}, "--decimal"),
        ({"where": "x"}, "COLUMN OP VALUE"),
        ({"where": "x>1 and y<2"}, "COLUMN OP VALUE"),
        ({"where": "x>big"}, "holds numbers"),
        ({"where": "x>99"}, "none of the 4 rows"),
    ],
)
def test_bad_options_are_refused(read, options, message):
    with pytest.raises(InputError, match=message):
        read(CSV, **options)


def test_bad_paths_are_refused(tmp_path):
    with pytest.raises(InputError, match="No such file"):
        read_table(tmp_path / "absent.csv")
    with pytest.raises(InputError, match="directory"):
        read_table(tmp_path)


def test_options_settle_ambiguities(read):
    doubtful = "x;y\n1;1,234\n2;2,345\n"
    assert read(doubtful, decimal=",")["y"].tolist() == [1.234, 2.345]
    assert read(doubtful, decimal=".")["y"].tolist() == [1234, 2345]
    assert read(CSV.replace(",", ":"), delimiter=":")["y"].tolist() == Y
    assert read(CSV.replace(",", "¦"), delimiter="¦")["y"].tolist() == Y
    assert read("х,у\n1,2\n".encode("cp1251"), "у", encoding="cp1251")["у"].tolist() == [2]
    assert read(CSV + "Total,25\n", where="x!=Total")["y"].tolist() == Y


def test_thousands_marks_are_read_where_they_cannot_be_decimal_marks(read):
    assert read('x,y\n1.5,"1,234.5"\n')["y"].tolist() == [1234.5]
    assert read("x;y\n1,5;1.234,5\n2;1\xa0234,5\n")["y"].tolist() == [1234.5, 1234.5]


def test_look_alike_names_stay_apart(read):
    table = read("E_x,e_x,2019\n1,2,3\n", ["e_x", "E_x"])
    assert (table["E_x"][0], table["e_x"][0], table.name(2)) == (1, 2, "e_x")
    assert "nothing" not in table
    assert read("n,2019,2020\na,2,3\nb,4,5\n", ["2020"])["2020"].tolist() == [3, 5]
    assert [c.tolist() for c in read("e,e\n1,2\n", None).values()] == [[1], [2]]


def test_commented_header_does_not_shift_columns(read):
    table = read("# x y dx dy\n1 2 0.1 0.2\n3 4 0.3 0.4\n", ["x", "dy"])
    assert (table["x"].tolist(), table["dy"].tolist()) == ([1, 3], [0.2, 0.4])


@pytest.mark.parametrize("body", [BODY, "Results\n" + BODY, EUROPEAN[4:], SPACED[6:]])
def test_headerless_columns_are_numbered(read, body):
    table = read(body, [1, 2])
    assert (table.name(1), table["col1"].tolist(), table[2].tolist()) == ("col1", X, Y)


def test_text_columns_may_hold_spaces_separators_and_line_breaks(read):
    aligned = read("name    x  y\nNGC 1   1  2\nNGC 22  3  4\n", None)
    assert (aligned["name"].tolist(), aligned["y"].tolist()) == (["NGC 1", "NGC 22"], [2, 4])
    quoted = read('n,x,y\n"a, b",1,\n"c\nd",3,4\ne #1,5,6\n', None)
    assert (quoted["n"].tolist(), quoted.locate(2)) == (["a, b", "c\nd", "e #1"], "line 5")


def test_gaps_are_masked_and_labels_keep_their_spelling(read):
    text = "g,x,y\n007,1,\n7,NaN,2\n,--,-999.0\nNA,lost,inf\n"
    table = read(text, labels=["g"], missing=[-999, "lost"])
    assert table["g"].tolist() == ["007", "7", None, "NA"]
    assert table["x"].tolist() == [1, None, None, None]
    assert table["y"].tolist() == [None, 2, None, np.inf]


def test_both_encodings_of_an_accent_make_one_label(read):
    text = "g,x\nZ\u00fcrich,1\nZu\u0308rich,2\nBern,3\n"
    assert read(text, "x", labels="g", where="g==Zu\u0308rich")["g"].tolist() == ["Zürich"] * 2


def test_a_units_row_gives_units(read):
    assert read(SAME_TABLE["units"]).units == {"x": "km/s", "y": "mag"}


@pytest.mark.parametrize(
    ("where", "kept"),
    [
        (["flag=="], [1, 4]),
        (["flag!="], [2, 3]),
        (["flag != 1"], [1, 3, 4]),
        (["flag<5"], [2, 3]),
        (["x>=2", "x<4"], [2, 3]),
        (["kind=gas"], [1, 3]),
        (["kind != 'a b'"], [1, 3, 4]),
        (["kind=="], [4]),
        (["id==7"], [1, 2]),
        (["id=='007'"], [1]),
        (["id==4472832130942575872"], [3]),
    ],
)
def test_filters(read, where, kept):
    text = "x,flag,kind,id\n1,,gas,007\n2,1.0,a b,7\n3,0,gas,{0}2\n4,,,{0}3\n"
    table = read(text.format(447283213094257587), "x", where=where)
    assert table["x"].tolist() == kept
    assert (table.n_rows, table.n_filtered) == (len(kept), 4 - len(kept))
    assert table.locate(0) == f"line {kept[0] + 1}"


@pytest.mark.parametrize("first", [5853498713190525696, 2**63, -(2**60)])
@pytest.mark.parametrize(
    ("symbol", "kept"),
    [("==", [2]), ("!=", [1, 3, 4]), ("<", [1]), ("<=", [1, 2]), (">", [3]), (">=", [2, 3])],
)
def test_filters_tell_long_numbers_apart(read, first, symbol, kept):
    text = f"x,id\n1,{first}\n2,{first + 1}\n3,{first + 2}\n4,\n"
    assert read(text, "x", where=f"id{symbol}{first + 1}")["x"].tolist() == kept


@pytest.mark.parametrize("first", [5853498713190525696, 2**63])
def test_a_whole_table_keeps_long_numbers(read, first):
    table = read(f"id,mass\n{first},1e17\n{first + 1},\n,3e17\n", None)
    assert table["id"].tolist() == [first, first + 1, None]
    assert table["mass"].dtype == float


@pytest.mark.parametrize("options", [{"labels": "id"}, {"where": "id!=5853498713190530001"}])
def test_identifiers_that_a_spreadsheet_rounded_are_refused(read, options):
    with pytest.raises(InputError, match=r"line 2.*lost its last digits"):
        read("x,id\n1,5.85349871319053E+18\n", "x", **options)


def test_names_may_start_with_a_comment_mark_in_quotes(read):
    table = read('c,x,y\n"#ff0000",1,2\n# old,9,9\n"%CO2",3,4\n', None)
    assert (table["c"].tolist(), table["x"].tolist()) == (["#ff0000", "%CO2"], [1, 3])


@pytest.mark.parametrize(
    "text",
    [
        "a,2019,2020\nb,2020,2022\nc,2018,2021\n",
        "0,0.02\n100,5.1\n110,5.5\n120,6.1\n",
        "0,1\n0.5,2.5\n1,4\n1.5,5.5\n",
        "a,1,2\nb,5,9\nc,6,10\nd,7,13\n",
        "1,3\n10,30\n100,300\n1000,3000\n",
    ],
)
def test_an_ordinary_first_row_is_data(read, text):
    assert read(text, [2]).n_rows == text.count("\n")


def test_only_rows_that_filters_drop_go_unchecked(read):
    text = "x,y\n1,2\n2,oops\n3,4\n"
    assert read(text, where=["y>0", "x!=2"])["y"].tolist() == [2, 4]
    with pytest.raises(InputError, match="line 3, column 'y'"):
        read(text, "x", where="y>0")


def test_ordinary_last_rows_are_not_footers(read):
    assert read("x,y\n-1,-1\n-1,3\n3,-1\n3,3\n1,1\n").n_rows == 5
    assert read("k,x,y\ntotal,1,2\npart,2,5\ntotal,3,4\n").n_rows == 3


def test_numbers_are_the_nearest_double(read):
    cells = ["0.000000000012345678901234", "0.30000000000000004", "123456789012345678901234"]
    assert read("x\n" + "\n".join(cells), "x")["x"].tolist() == [float(cell) for cell in cells]


@pytest.mark.parametrize("seed", range(40))
def test_random_tables_survive_the_trip(read, seed):
    rng = np.random.default_rng(seed)
    delimiter, decimal = rng.choice([",.", ";.", ";,", "\t.", "\t,", " .", " ,", "|."])
    values = rng.normal(size=(rng.integers(3, 30), 3)) * 10.0 ** rng.integers(-12, 12, 3)
    values[1:][rng.random(values[1:].shape) < 0.1] = np.nan
    gap = rng.choice(["NaN", "--", "NA"] + [""] * (delimiter != " "))
    rows = [
        [f"s{i}", *(gap if np.isnan(v) else repr(v).replace(".", decimal) for v in row)]
        for i, row in enumerate(values.tolist())
    ]
    header = rng.choice(["", "# "]) + delimiter.join(["id", "a", "b", "c"])
    lines = [rng.choice(["", "# note", "My data"]), header, *map(delimiter.join, rows)]
    keys = [["a", "b", "c"], [2, 3, 4]][seed % 2]
    table = read(rng.choice(["\n", "\r\n"]).join(lines), keys)
    np.testing.assert_array_equal([table[key].filled(np.nan) for key in keys], values.T)


@pytest.mark.parametrize("gap_last", [False, True])
def test_a_large_file(tmp_path, monkeypatch, gap_last):
    rows = [["name", "g", "y", "x"]]
    rows += [[f'"n, {i}"', f"{i % 7:03}", str(i if i % 9 else ""), f"{i}.5"] for i in range(50_000)]
    text = "".join(",".join([*row[:2], row[3], row[2]] if gap_last else row) + "\n" for row in rows)
    (tmp_path / "large.csv").write_text("# note\n" + text)
    if not gap_last:  # no row can be short, so pandas gets the file as it is
        monkeypatch.setattr("bootfit.files.text.read_lines", None)
    table = read_table(tmp_path / "large.csv", ["x", "y"], labels=["g"])
    np.testing.assert_array_equal(table["x"], np.arange(50_000) + 0.5)
    assert (table["y"].count(), table["g"][8]) == (44_444, "001")


def test_an_accent_far_down_a_large_file(tmp_path):
    rows = "".join(f"n{i},{i}.25\n" for i in range(90_000))
    (tmp_path / "large.csv").write_text(f"name,x\n{rows}Müller,1\n", encoding="cp1252")
    assert read_table(tmp_path / "large.csv", "x", labels="name")["name"][-1] == "Müller"


def test_standard_input(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(CSV.encode())))
    assert read_table("-", ["y"])["y"].tolist() == Y


def test_a_text_file_needs_neither_astropy_nor_jax(tmp_path):
    (tmp_path / "small.csv").write_text(CSV)
    script = (
        "import sys, bootfit.files; bootfit.files.read_table('small.csv');"
        "print({'astropy', 'jax'} & set(sys.modules))"
    )
    output = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert output.strip() == "set()"


def wide_lines(width=400):
    header = ["name", *(f"c{k}" for k in range(1, width))]
    return [header, *([f"s{r}", *(f"{r * r}.{k}" for k in range(1, width))] for r in range(6))]


@pytest.mark.parametrize("keys", [["c200", "C399"], [201, 400], None])
@pytest.mark.parametrize("cell", ["7", "", '"a, b"', '"a\nb"'])
def test_a_wide_table(read, keys, cell):
    lines = wide_lines()
    lines[3][120] = cell
    table = read("Title\n" + "\n".join(map(",".join, lines)), keys)
    assert table["c200"].tolist() == [r * r + 0.2 for r in range(6)]
    assert (table["c399"][5], table.locate(5)) == (25.399, f"line {8 + cell.count(chr(10))}")


@pytest.mark.parametrize(
    ("part", "cells", "message"),
    [
        (slice(120, 121), [], "line 7 has 399 cells"),
        (slice(120, 120), ["1"], "line 7 has 401 cells"),
        (slice(120, None), [], "line 7 has too few cells"),
        (slice(1), ["Total"], "line 7 is labelled 'Total'"),
    ],
)
def test_a_wide_table_is_checked_in_its_unused_columns(read, part, cells, message):
    lines = wide_lines()
    lines[-1][part] = cells
    with pytest.raises(InputError, match=message):
        read("\n".join(map(",".join, lines)), ["c200"])
