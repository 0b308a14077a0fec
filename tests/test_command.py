import csv
import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import bootfit
from bootfit.command import fitting, main

RANDOM = np.random.default_rng(3)
X = np.linspace(1, 10, 24)
Y = 3 + 2 * X + RANDOM.normal(size=24)
LINE = "line t.csv --x x --y y"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(x=X, y=Y, dy=[0.3] * 24)


@pytest.fixture
def run(capsys):
    def call(arguments, code=0):
        found, printed = main(shlex.split(arguments)), capsys.readouterr()
        assert found == code, printed.err
        return printed

    return call


def write(**columns):
    with open("t.csv", "w", newline="") as file:
        csv.writer(file).writerows([columns, *zip(*columns.values(), strict=True)])


def changed(values, changes):
    return [changes.get(row, value) for row, value in enumerate(values)]


def test_json_holds_the_library_answer_and_what_was_used(run):
    write(x=X, y=changed(Y, {2: -999}), dy=[0.3] * 24)
    out, err = run(
        "line t.csv --x 1 --y y --yerr dy --missing -999 --where 'x<10' --pivot 5 --level 0.68 "
        "--bootstrap 100 --seed 2 --json --save boot.npz --plot a.pdf --corner b.png"
    )
    y = np.ma.array(Y, mask=np.arange(24) == 2)
    boot = bootfit.fit_line(X[:-1], y[:-1], yerr=0.3, pivot=5).bootstrap(100, seed=2)
    record = json.loads(out)
    assert record["params"] == pytest.approx(boot.params)
    assert record["stderr"] == pytest.approx(boot.stderr)
    assert record["interval"]["slope"] == pytest.approx(boot.interval(0.68)["slope"])
    assert record["n"] == record["input"]["used"] == 22
    assert "22 of 24 rows of t.csv (1 filtered out by --where, 1 with a missing value)" in err
    assert "x = x, y = y, yerr = dy" in err
    assert bootfit.load("boot.npz").n == 100
    assert Path("a.pdf").read_bytes().startswith(b"%PDF")
    assert Path("b.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    "errors", ["--yerr-minus minus --yerr-plus plus", "--y-low low --y-high high"]
)
def test_logs_and_ranges(run, errors):
    write(x=X, y=Y, minus=0.02 * Y, plus=0.05 * Y, low=0.98 * Y, high=1.05 * Y)
    record = json.loads(run(f"{LINE} {errors} --log-x --log-y --pivot 0.5 --json").out)
    fit = bootfit.fit_line(np.log10(X), np.log10(Y), yerr=np.log10(1.05 / 0.98) / 2, pivot=0.5)
    assert record["params"] == pytest.approx(fit.params)
    assert record["labels"] == {"x": "log10(x)", "y": "log10(y)"}


def test_a_limit_needs_no_error_and_a_blank_flag_is_no_limit(run):
    flags = ["", "", "", "", "", "<"]
    write(x=range(6), y=[1, 3, 4, 8, 9, 6], lo=[0.5] * 5 + [""], hi=[0.5] * 6, flag=flags)
    options = "--yerr-minus lo --yerr-plus hi --upper flag --likelihood vertical --json"
    params = json.loads(run(f"{LINE} {options}").out)["params"]
    assert list(params.values()) == pytest.approx([1.992577, 1.205567, 1.813926], abs=1e-6)


def test_a_constant_error_and_a_fixed_scatter(run):
    options = "--yerr 0.5 --fix scatter=0 --scale-errors never --interval hessian --json"
    record = json.loads(run(f"{LINE} {options}").out)
    assert record["stderr"]["slope"] == pytest.approx(0.5 / X.std() / 24**0.5)


def test_a_plane_takes_repeated_flags_or_several_values(run):
    u = RANDOM.uniform(1, 9, 24)
    write(x=X, u=u, y=Y)
    forms = "--x x u --xerr 0 0", "--x x --x u"
    first, second = (run(f"plane t.csv {x} --y y --log-x u --json").out for x in forms)
    assert first == second
    expected = np.linalg.lstsq(np.stack([X**0, X, np.log10(u)], 1), Y)[0]
    params = json.loads(first)["params"]
    assert [params[name] for name in ("intercept", "x", "log10(u)")] == pytest.approx(expected)


def test_groups_give_one_table_and_resume(run):
    write(x=[*X, *X, 1], y=[*Y, *(2 * Y), 1], g=["a"] * 24 + ["b"] * 24 + ["c"])
    arguments = f"{LINE} --yerr 0.3 --by g --bootstrap 20 --checkpoint work --format csv"
    out, err = run(arguments, code=3)
    a, b, c = csv.DictReader(out.splitlines())
    slope = np.polyfit(X, Y, 1)[0]
    assert (float(a["slope"]), float(b["slope"])) == pytest.approx((slope, 2 * slope))
    assert (c["group"], c["status"]) == ("c", "too_few_points")
    assert "1 of 3 fits failed" in err
    assert sorted(os.listdir("work")) == ["bootstrap", "fit"]
    assert run(arguments, code=3).out == out


def test_the_peak_of_a_fits_image(run):
    from astropy.io import fits

    y, x = np.mgrid[:8, :12]
    image = 10 - (x - 4.5) ** 2 - 2 * (y - 3.25) ** 2
    image[0, 0] = np.nan
    fits.writeto("image.fits", image)
    record = json.loads(run("surface image.fits --peak --json").out)
    assert (record["n"], record["peak"]["kind"]) == (95, "maximum")
    assert record["peak"]["position"] == pytest.approx({"x": 4.5, "y": 3.25, "z": 10})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--yerr nothing", "no column 'nothing'"),
        ("--yerr bad --where 'x>1'", "(column 'bad') is -1 at line 5"),
        ("--yerr bad --log-y --where 'x>1'", "column 'y' with bad: error is -1 at line 5"),
        ("--yerr huge --log-y", "(column 'huge') is inf at line 4"),
        ("--yerr huge", "--omit-nan"),
        ("--upper bad", "line 2, column 'bad': '0.3' is not a flag"),
        ("--yerr-plus bad", "--yerr-minus and --yerr-plus"),
        ("--fix tilt=1", "tilt"),
        ("--fix 1", "NAME=VALUE"),
        ("--level 95", "between 0 and 1"),
        ("--bootstrap 1.5", "whole number"),
        ("--corner c.png", "needs --bootstrap"),
        ("--plot fit.xyz", "must end in"),
        ("--plot absent/fit.png", "cannot be written"),
        ("--save ./t.csv", "would overwrite the input file"),
        ("--plot a.png --residuals a.png", "would overwrite that of --plot"),
        ("--derive 1/slop", "'slop', which is not a parameter"),
        ("--derive slope=2*slope", "name of its own"),
        ("--predict 1,2", "needs 1 value"),
        ("--invert 1,-1", "Y or Y,ERROR"),
        ("--sigmas 2", "none is given"),
        ("--pivot 2021-03-25", "holds dates"),
        ("--plot a.png --xlabel '$\\nosuch$'", "cannot be drawn"),
        ("--devices 999", "devices=999"),
    ],
)
def test_a_mistake_gets_a_message(run, options, message):
    write(x=X, y=Y, bad=changed([0.3] * 24, {3: -1}), huge=changed([0.3] * 24, {2: np.inf}))
    out, err = run(f"{LINE} {options}", code=2)
    assert message in err
    assert not out


@pytest.mark.parametrize(
    ("error", "code"), [(bootfit.FitError("no"), 1), (KeyboardInterrupt(), 130)]
)
def test_exit_codes(run, monkeypatch, error, code):
    def fail(*_):
        raise error

    monkeypatch.setattr(fitting, "run", fail)
    run(LINE, code)


def test_a_plain_run_imports_little_and_a_closed_pipe_is_quiet():
    script = f"""
import os, sys
from bootfit.command import main
assert main(["--help"]) == 0 and "jax" not in sys.modules
assert main("{LINE} --yerr dy --bootstrap 100".split()) == 0
assert not {{"matplotlib", "astropy", "scipy.stats"}} & set(sys.modules)
reading, writing = os.pipe()
os.close(reading)
os.dup2(writing, 1)
sys.exit(main("{LINE} --yerr dy".split()))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (141, "")


def test_the_demo_finds_the_slope_that_least_squares_misses(run):
    out = run("demo --output shown").out
    low, high = map(float, re.search(r"\nslope .*\[(.*), (.*)\]", out).groups())
    assert float(re.search(r"least squares gives (.*)\.", out)[1]) < low < 2 < high
    assert "conditional score" in out and "moved" in out
    assert sorted(os.listdir("shown")) == ["corner.png", "fit.png"]


def test_derived_values_predictions_and_readings_in_every_format(run):
    command = f"{LINE} --derive zero=-intercept/slope --predict 5 --invert 9 9,0"
    slope, intercept = np.polyfit(X, Y, 1)
    expected = {
        "zero": -intercept / slope,
        "y at x = 5": intercept + 5 * slope,
        "x at y = 9": (9 - intercept) / slope,
        "x at y = 9 ± 0": (9 - intercept) / slope,
    }
    derived = json.loads(run(f"{command} --json").out)["derived"]
    (row,) = csv.DictReader(run(f"{command} --format csv").out.splitlines())
    text, latex = run(command).out, run(f"{command} --format latex").out
    for name, value in expected.items():
        assert derived[name]["value"] == float(row[name]) == pytest.approx(value)
        assert derived[name]["interval"] == [float(row[f"{name}_{end}"]) for end in ("low", "high")]
        assert float(re.search(rf"\n{name}  +(\S+)", text)[1]) == pytest.approx(value, abs=0.006)
        assert f"{{{name}}}: $" in latex
    assert derived["x at y = 9 ± 0"]["stderr"] < derived["x at y = 9"]["stderr"] / 2
    resampled = json.loads(
        run(f"{command} --derive at5=intercept+5*slope --bootstrap 100 --json").out
    )
    for part in ("stderr", "interval"):
        assert resampled["derived"]["at5"][part] == pytest.approx(
            resampled["derived"]["y at x = 5"][part]
        )


def test_groups_of_several_columns_share_a_figure(run):
    write(x=[*X, *X], y=[*Y, *(2 * Y)], site=["a"] * 48, run=[1] * 24 + [2] * 24)
    options = "--predict 0 --format csv --plot a.svg --xscale log --xlabel '$\\alpha$'"
    first, second = csv.DictReader(
        run(f"line --x x --y y {options} --by site run t.csv").out.splitlines()
    )
    assert (second["site"], second["run"]) == ("a", "2") and Path("a.svg").exists()
    assert 2 * float(first["intercept"]) == pytest.approx(float(second["y at x = 0"]))


def test_tully_fisher_slope(run, reference):
    table = shlex.quote(str(reference / "real" / "btfr_sparc.csv"))
    options = "--xerr x_err --yerr y_err --likelihood orthogonal --bootstrap 1000 --json"
    record = json.loads(run(f"line {table} --x x --y y {options}").out)
    assert record["params"]["slope"] == pytest.approx(3.85, abs=0.005)


def test_black_hole_table_to_a_figure_and_a_latex_line(run, reference):
    table = shlex.quote(str(reference / "tables" / "van_den_bosch_2016.mrt"))
    out, err = run(
        f"line {table} --x sigma --xerr e_sigma --y BHMass --yerr-minus e_BHMass "
        "--yerr-plus E_BHMass --where 'f_Name!=1' --where 'BHMass>0' --where 'e_BHMass<3' "
        "--pivot 2.301 --plot fit.png --format latex"
    )
    assert "181 of 245 rows" in err
    assert r"(4.89 \pm 0.49)" in out
    assert "- 2.301)" in out
    assert Path("fit.png").exists()


def test_shares_truncation_and_a_covariance(run):
    def slope(options):
        return json.loads(run(f"{LINE} {options} --json --interval hessian").out)["params"]["slope"]

    ycov = 0.5 ** abs(np.arange(24) - np.arange(24)[:, None])
    np.savetxt("ycov.txt", ycov)
    for options, given in {
        "--yerr 5%": {"yerr": bootfit.relative(0.05)},
        "--yerr dy --truncated 3.0 none": {"yerr": 0.3, "truncated": (3, None)},
        "--ycov ycov.txt": {"ycov": ycov},
    }.items():
        assert slope(options) == pytest.approx(bootfit.fit_line(X, Y, **given).params["slope"])
    in_dex = bootfit.fit_line(X, np.log10(Y), yerr=0.05 / np.log(10))
    assert slope("--yerr 5% --log-y") == pytest.approx(in_dex.params["slope"])


def test_a_curve(run):
    write(x=X, y=8 * X / (3 + X) + 0.01 * np.sin(9 * X))
    command = "curve t.csv --x x --y y --model 'top*x/(half + x)' --bounds half=0,inf"
    found = json.loads(run(f"{command} --bootstrap 200 --json --plot fit.png --save fit.npz").out)
    assert found["params"] == pytest.approx({"top": 8, "half": 3}, rel=0.01)
    assert found["formula"] == "top*x/(half + x)" and Path("fit.png").exists()
    assert bootfit.load("fit.npz").fit.predict(3) == pytest.approx(4, rel=0.01)
    assert "needs an operator" in run("curve t.csv --x x --y y --model '2x'", 2).err
