import numpy as np
import pandas as pd
import pytest
from independent import X, Y, simulate, values
from pytest import approx

from bootfit import InputError, fit_curve, fit_line, fit_polynomial, load


def test_shapes_follow_numpy():
    sets, yerr = Y + np.arange(5)[:, None] * X**2, np.array([1.0, 1, 1, 2, 2])
    fit = fit_line(X, sets, yerr=yerr, fixed={"scatter": 0})
    assert fit.params["slope"] == approx([np.polyfit(X, y, 1, w=1 / yerr)[0] for y in sets])
    cube = fit_line(X, sets[:4].reshape(2, 2, 5), yerr=yerr)
    assert (cube.cov.shape, cube.residuals.shape, cube.predict([1, 2, 3]).shape) == (
        (2, 2, 3, 3),
        (2, 2, 5),
        (2, 2, 3),
    )
    assert cube.interval()["slope"].low.shape == (2, 2)
    assert cube.bootstrap(30).samples["slope"].shape == (2, 2, 30)
    assert cube[1, 0].residuals == approx(cube.residuals[1, 0])


def test_one_bound_does_not_spoil_a_batch():
    fit = fit_line(X, [Y, Y], yerr=[[0.5], [2]])
    assert fit.params["scatter"] == approx([0.360555, 0], abs=1e-6)
    assert fit.status.tolist() == ["ok", "scatter_at_zero"]


def test_a_failure_disturbs_no_other_fit():
    fit = fit_line([X, np.ones(5)], Y)
    assert fit.status.tolist() == ["ok", "x_constant"]
    assert fit.params["slope"] == approx([2.1, np.nan], nan_ok=True)
    assert fit.interval()["slope"].high == approx(
        [fit_line(X, Y).interval()["slope"].high, np.nan], nan_ok=True
    )
    boot = fit.bootstrap(50)
    assert boot.samples["slope"][0] == approx(
        fit_line(X, Y).bootstrap(50).samples["slope"], nan_ok=True
    )
    assert not boot.ok[1].any()


def test_bad_groups_and_unlabelled_rows():
    x, y, dx, dy = simulate(56)
    labels = ["one", "two", "two", *["many"] * 50, None, np.nan, ""]
    table = pd.DataFrame({"x": x, "y": y, "dx": dx, "dy": dy, "g": labels})
    fit = fit_line("x", "y", "dx", "dy", by="g", data=table)
    assert dict(zip(fit.groups, fit.status, strict=True)) == {
        "many": "ok",
        "one": "too_few_points",
        "two": "too_few_points",
    }
    assert (fit.n.tolist(), fit.left_out) == ([50, 1, 2], {"unlabelled": 3})
    alone = fit_line(x[3:53], y[3:53], dx[3:53], dy[3:53])
    assert values(fit["many"].params) == approx(values(alone.params))
    assert fit.residuals[3:53] == approx(alone.residuals, abs=1e-5)
    assert fit["many"].interval()["scatter"] == approx(alone.interval()["scatter"], rel=1e-5)


def test_five_hundred_groups_equal_their_own_fits():
    rng = np.random.default_rng(1)
    labels = rng.permutation(
        np.repeat(np.arange(500), np.r_[1, 2, 128, np.geomspace(1, 128, 497).astype(int)])
    )
    columns = np.array(simulate(len(labels), 1))
    fit = fit_line(*columns, by=labels)
    assert set(fit.status[fit.n <= 2]) == {"too_few_points"}
    assert set(fit.status[~fit.ok]) <= {"too_few_points", "slope_not_identified"}
    for group in np.flatnonzero(fit.ok & ((fit.n <= 32) | (fit.n > 64) & (fit.n <= 128))):
        alone = fit_line(*columns[:, labels == group])
        assert (values(fit.params)[:, group] - values(alone.params)) / values(
            alone.stderr
        ) == approx(0, abs=1e-5)


def test_members_are_resampled_independently():
    columns = simulate(20, 2)
    boot = fit_line(*np.array(columns)[:, None].repeat(2, 1)).bootstrap(2000)
    assert abs(np.corrcoef(boot.samples["slope"])[0, 1]) < 0.1
    assert boot.stderr["slope"][0] == approx(boot[1].stderr["slope"], rel=0.1)


def test_a_mapped_cube_is_read_in_place(tmp_path):
    cube = np.lib.format.open_memmap(tmp_path / "cube.npy", "w+", ">f4", (2, 3, 5))
    cube[:] = Y * np.arange(1, 7).reshape(2, 3, 1)
    fit = fit_line(X, cube)
    assert fit.params["slope"].ravel() == approx(2.1 * np.arange(1, 7))
    assert np.shares_memory(fit._solved.job.dataset.columns.y.values, cube)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"yerr": np.ones((2, 5))}, "symmetric_error"),
        ({"yerr": np.eye(5)}, "as ycov"),
        ({"xerr": np.ones((5, 1))}, "xerr has shape"),
        ({"weights": np.ones((3, 5))}, "weights has shape"),
        ({"upper": np.zeros((3, 5), bool)}, "upper has shape"),
        ({"pivot": [1, 2]}, "one data set"),
        ({"fixed": {"slope": np.ones(3)}}, "one data set"),
    ],
)
def test_only_x_and_y_make_a_batch(options, message):
    with pytest.raises(InputError, match=message):
        fit_line(X, Y, **options)


def test_a_start_makes_no_batch():
    with pytest.raises(InputError, match=r"c an array of shape \(3,\)"):
        fit_curve(lambda x, c: c * x, X, Y, {"c": np.ones(3)})
    with pytest.raises(InputError, match="does not broadcast"):
        fit_line(X, [Y, Y], pivot=np.ones((3, 1)))


@pytest.mark.parametrize("labels", [["a", "b", "c", "d"], [0, 1, 5, 6]])
def test_iteration_gives_every_member(labels):
    fit = fit_line(*simulate(40)[:2], by=np.repeat(labels, 10))
    assert [member.params["slope"] for member in fit] == fit.params["slope"].tolist()
    assert [member.fit.n for member in fit.bootstrap(10)] == [10] * len(fit)
    with pytest.raises(TypeError, match="single fit"):
        list(fit[labels[0]])


@pytest.mark.parametrize("container", [dict, pd.DataFrame])
def test_columns_named_later_are_those_of_the_fit(container):
    x, y, *_ = simulate(40)
    clusters, groups = np.arange(40) // 4, np.repeat(["a", "b"], 20)
    table = container({"x": x, "y": y, "c": clusters.copy(), "g": groups})
    fit, fits = fit_line("x", "y", data=table), fit_line("x", "y", by="g", data=table)
    if container is dict:
        table["c"][:] = np.arange(40) % 10
    else:
        table.iloc[:] = table.sort_values("x").to_numpy()
    assert fit.sandwich("c") == approx(fit.sandwich(clusters))
    by_name, by_value = (fits["b"].bootstrap(20, clusters=c) for c in ("c", clusters[20:]))
    assert by_name.stderr == by_value.stderr


def test_batches_that_need_lapack_do_not_deadlock():
    x, y, _, dy = simulate(30, sets=(2000,))
    for _ in range(30):
        assert fit_polynomial(x, y, 1, dy).ok.all()


def test_groups_and_leading_axes_do_not_mix():
    with pytest.raises(InputError, match="leading axes"):
        fit_line(X, [Y, Y], by=[1, 1, 1, 2, 2])


def test_groups_from_several_columns(tmp_path):
    rng = np.random.default_rng(0)
    site, run = np.repeat(["b", "a", "a", ""], 8), np.repeat([1, 2, 1, 1], 8)
    table = pd.DataFrame({"site": site, "run": run, "x": np.arange(32.0)})
    table["y"] = rng.normal(run * table["x"])
    labels = [("a", 1), ("a", 2), ("b", 1)]
    for by in (list(zip(site, run, strict=True)), [site, "run"], table[["site", "run"]]):
        assert fit_line("x", "y", by=by, data=table).groups.tolist() == labels
    fit_line("x", "y", by=["site", "run"], data=table).save(tmp_path / "fits.npz")
    fits = load(tmp_path / "fits.npz")
    assert (fits.groups.tolist(), fits.left_out) == (labels, {"unlabelled": 8})
    slope = np.polyfit(table["x"][8:16], table["y"][8:16], 1)[0]
    assert fits["a", 2].params["slope"] == approx(slope)
    assert fits.table(level=None).set_index(["site", "run"]).slope["a", 2] == approx(slope)
    for absent in (("b", 2), "a"):
        with pytest.raises(IndexError):
            fits[absent]
