import io

import jax.numpy as jnp
import matplotlib
import numpy as np
import pytest
from matplotlib.collections import PolyCollection, QuadMesh
from matplotlib.figure import Figure

import bootfit
from bootfit import plots
from bootfit.plots.points import Points, draw_points

RANDOM = np.random.default_rng(3)
X = np.linspace(0, 10, 24)
Y = 1 + 2 * X + RANDOM.normal(size=24)
NOT_MATH = r"$\nonsense{$"


def drawn(result):
    """Render, which is when a label that is bad mathtext would raise."""
    result.figure.savefig(io.BytesIO(), format="png", dpi=40)
    return result


def labelled(ax, label):
    return next(artist for artist in ax.get_children() if artist.get_label() == label)


@pytest.fixture(scope="module")
def line():
    return bootfit.fit_line("x", NOT_MATH, yerr=0.3, data={"x": X, NOT_MATH: Y})


@pytest.fixture(scope="module")
def surface():
    x, y = RANDOM.uniform(-1, 1, (2, 100))
    return bootfit.fit_surface(x, y, x * y + RANDOM.normal(0, 0.1, 100))


def test_a_line_with_its_bands(line):
    settings, ax = dict(matplotlib.rcParams.copy()), Figure().add_subplot()
    assert drawn(line.plot(ax, level=0.68)) is ax
    x, y = labelled(ax, "fit").get_data()
    assert y == pytest.approx(line.params["intercept"] + line.params["slope"] * x)
    assert y - labelled(ax, "intrinsic scatter").get_ydata() == pytest.approx(
        line.params["scatter"]
    )
    band = labelled(ax, "68% confidence").get_paths()[0].vertices
    assert band[:, 1].max() == pytest.approx(line.band(x, level=0.68).high.max())
    assert ax.get_ylabel() == NOT_MATH
    assert dict.items(settings) == dict.items(matplotlib.rcParams)


def band_at(ax, x):
    """The lower and upper edge of the drawn band."""
    (band,) = (c for c in ax.collections if "%" in c.get_label())
    vertices = band.get_paths()[0].vertices
    grid, place = np.unique(vertices[:, 0], return_inverse=True)
    low, high = np.full(len(grid), np.inf), np.full(len(grid), -np.inf)
    np.minimum.at(low, place, vertices[:, 1])
    np.maximum.at(high, place, vertices[:, 1])
    return np.array([np.interp(x, grid, low), np.interp(x, grid, high)])


@pytest.mark.parametrize(
    ("resampled", "method", "name"),
    [
        (False, "sandwich", "sandwich"),
        (True, None, "bootstrap"),
        (True, "percentile", "percentile"),
    ],
)
def test_the_band_is_that_of_the_result(line, resampled, method, name):
    result = line.bootstrap(300) if resampled else line
    ax = plots.curve(result, Figure(), level=0.9, method=method)
    x = labelled(ax, "fit").get_xdata()
    assert band_at(ax, x) == pytest.approx(np.array(result.band(x, level=0.9, method=method)))
    assert band_at(ax, x) != pytest.approx(np.array(line.band(x, level=0.9)))
    assert name in ax.get_legend().texts[1].get_text()


def test_an_unbounded_band_runs_off_the_axes(line, monkeypatch):
    band = type(line).band

    def open_above(fit, x, **options):
        found = band(fit, x, **options)
        return type(found)(found.low, np.where(x > 5, np.inf, found.high), found.method)

    monkeypatch.setattr(type(line), "band", open_above)
    ax = drawn(plots.curve(line, Figure()))
    assert Y.max() < ax.get_ylim()[1] < Y.max() + 5 < band_at(ax, 6)[1]
    assert ax.get_legend().texts[1].get_text() == "95% confidence, unbounded"


def peak(x, height, centre, width):
    return height * jnp.exp(-0.5 * ((x - centre) / width) ** 2)


@pytest.mark.parametrize("span", [1e3, 1e7])
def test_a_narrow_peak_is_resolved(span):
    x = np.r_[np.linspace(0, span, 40), np.linspace(411, 415, 20)]
    y = 10 * np.exp(-0.5 * ((x - 413.1) / 0.7) ** 2) + RANDOM.normal(0, 0.2, 60)
    fit = bootfit.fit_curve(peak, x, y, start={"height": 9, "centre": 413, "width": 1})
    ax, at = plots.curve(fit, Figure()), np.linspace(405, 420, 2048)
    assert np.interp(at, *labelled(ax, "fit").get_data()) == pytest.approx(
        fit.predict(at), abs=0.02
    )
    assert band_at(ax, at) == pytest.approx(np.array(fit.band(at)), abs=0.03)


def response(x, top, log_dose):
    return top * x / (x + 10**log_dose)


@pytest.mark.parametrize("control", [[], [0.0]])
@pytest.mark.parametrize("before", [True, False])
def test_a_curve_is_smooth_on_a_log_axis(before, control):
    x = np.r_[control, np.geomspace(1e-9, 1e-5, 13)]
    y = response(x, 100, -7.8) + RANDOM.normal(0, 2, len(x))
    fit = bootfit.fit_curve(response, x, y, start={"top": 90, "log_dose": -8})
    ax, at = Figure().add_subplot(xscale="log" if before else "linear"), np.geomspace(1e-9, 1e-5)
    plots.curve(fit, ax).set_xscale("log")
    grid, mean = (values[len(control) :] for values in labelled(drawn(ax), "fit").get_data())
    assert np.interp(np.log(at), np.log(grid), mean) == pytest.approx(fit.predict(at), abs=0.1)
    assert band_at(ax, at) == pytest.approx(np.array(fit.band(at)), abs=0.1)
    assert ax.get_xlim()[0] > 1e-11


def test_a_line_and_its_scatter_bend_on_a_log_axis():
    x = np.geomspace(1e-3, 10, 24)
    fit = bootfit.fit_line(x, Y, yerr=0.3)
    for plot in (plots.curve, plots.observed_vs_predicted):
        grid = labelled(plot(fit, Figure()), "intrinsic scatter").get_xdata()
        assert np.diff(np.log10(grid)).max() < 0.05


def test_a_density_has_even_cells_on_a_log_axis():
    ax, x, zero = Figure().add_subplot(xscale="log"), np.geomspace(1, 1e6, 15_000), np.zeros(15_000)
    draw_points(ax, Points(x, np.log(x), zero, zero, zero, zero))
    assert ax.collections[0].get_array().sum(0).data == pytest.approx(100, abs=1)


def test_limits_are_arrows_and_correlated_errors_are_ellipses():
    ax, ones = Figure().add_subplot(), np.ones(3)
    draw_points(ax, Points(X[:3], Y[:3], 2 * ones, 3 * ones, -0.6 * ones, np.array([0, 1, -1])))
    (ellipses,) = (c for c in ax.collections if isinstance(c, PolyCollection))
    assert ellipses.zorder > max(line.zorder for line in ax.lines)
    offsets = ellipses.get_paths()[0].vertices - (X[0], Y[0])
    inverse = np.linalg.inv([[4, -3.6], [-3.6, 9]])
    assert np.einsum("ni,ij,nj->n", offsets, inverse, offsets) == pytest.approx(1)
    for name, row, direction in (("upper limit", 1, -1), ("lower limit", 2, 1)):
        assert labelled(ax, name).get_xydata().tolist() == [[X[row], Y[row]]]
        assert np.sign(labelled(ax, name).get_marker().vertices[:, 1].sum()) == direction


def test_a_million_points_become_a_density():
    ax, (x, y), zero = Figure().add_subplot(), RANDOM.normal(size=(2, 10**6)), np.zeros(10**6)
    draw_points(ax, Points(x, y, zero, zero + 1, zero, zero))
    (mesh,) = ax.collections
    assert isinstance(mesh, QuadMesh)
    assert mesh.get_array().sum() == 10**6


def test_residuals(line):
    points = drawn(plots.residuals(line, Figure())).lines[0]
    assert points.get_ydata() == pytest.approx(Y - np.polyval(np.polyfit(X, Y, 1), X), abs=1e-6)


def test_a_plane_is_observed_against_predicted():
    fit = bootfit.fit_plane({"v": X, "u": X**2}, Y)
    design = np.stack([X**0, X, X**2], 1)
    expected = np.stack([design @ np.linalg.lstsq(design, Y)[0], Y], 1)
    assert drawn(fit.plot(Figure())).lines[0].get_xydata() == pytest.approx(expected, abs=1e-6)


def test_corner_ellipses_lie_at_1_2_and_3_sigma(line):
    boot = line.bootstrap(300)
    figure = drawn(boot.plot(Figure(), truths={"slope": 2}))
    pair = figure.axes[3]
    mean = [boot.samples[name].mean() for name in ("intercept", "slope")]
    for sigma in (1, 2, 3):
        (outline,) = (line for line in pair.lines if line.get_gid() == f"{sigma} sigma")
        offsets = outline.get_xydata() - mean
        squared = np.einsum("ni,ij,nj->n", offsets, np.linalg.inv(boot.cov[:2, :2]), offsets)
        assert squared == pytest.approx(sigma**2)
    assert [2, 2] in [list(line.get_ydata()) for line in pair.lines]
    assert "2σ: 86% if normal" in [text.get_text() for text in figure.axes[2].get_legend().texts]


def test_corner_leaves_out_fixed_parameters_and_fits_in_one_axes():
    boot = bootfit.fit_line(X, Y, yerr=0.3, fixed={"scatter": 1.0}).bootstrap(50)
    figure = drawn(plots.corner(boot, Figure().add_subplot()))
    assert [ax.get_xlabel() for ax in figure.axes] == ["", "", "intercept", "slope"]


def test_the_profile_crosses_its_threshold_at_the_interval(line):
    ax = drawn(plots.profile(line, "slope", Figure()))
    at_ends = np.interp(line.interval()["slope"], *labelled(ax, "profile").get_data())
    assert at_ends == pytest.approx(ax.lines[1].get_ydata(), rel=0.01)


@pytest.mark.parametrize("end", [np.inf, 500.0])
def test_a_lopsided_profile_is_resolved_on_its_short_side(line, monkeypatch, end):
    (low, _), profile = line.interval()["slope"], type(line).profile

    def stretched(fit, name, values, level):
        return profile(fit, name, np.linspace(1, 500, 61) if values is None else values, level)

    monkeypatch.setattr(type(line), "profile", stretched)
    monkeypatch.setattr(type(line), "interval", lambda *_: {"slope": (low, end)})
    ax = drawn(plots.profile(line, "slope", Figure()))
    at_end = np.interp(low, *labelled(ax, "profile").get_data())
    assert at_end == pytest.approx(ax.lines[1].get_ydata()[0], rel=0.01)
    assert labelled(ax, "95% interval" + ", unbounded above" * (end == np.inf))
    assert ax.get_xlim() == (1, 500)


def test_contours_on_a_log_axis():
    x, y = np.geomspace(1e-3, 1, 100), RANDOM.uniform(-1, 1, 100)
    fit = bootfit.fit_surface(x, y, x * y + RANDOM.normal(0, 0.1, 100))
    ax = drawn(plots.contours(fit, Figure().add_subplot(xscale="log")))
    along = np.unique(
        np.concatenate([path.vertices[:, 0] for path in ax.collections[0].get_paths()])
    )
    assert np.diff(np.log10(along)).max() < 0.06


def test_surface_plots(surface):
    solid = drawn(surface.plot(Figure()))
    assert sum(len(line.get_data_3d()[2]) for line in solid.lines) == 100
    flat = Figure().add_subplot()
    assert surface.plot(flat) is flat
    dots = drawn(plots.surface_maps(surface, Figure())).axes[1].collections[0]
    assert dots.get_array().data == pytest.approx(surface.residuals)
    assert dots.norm(0) == 0.5


def test_the_residual_map_of_an_image_keeps_its_pixels():
    image = np.ma.masked_greater(RANDOM.normal(size=(40, 50)), 2)
    fit = bootfit.fit_surface(np.arange(50), np.arange(40)[:, None], image, 1)
    shown = plots.residual_map(fit, Figure()).collections[0].get_array()
    np.testing.assert_allclose(shown.filled(np.nan), fit.residuals, atol=1e-12)


def test_the_wrong_result_is_refused(line):
    for plot, remedy in ((plots.corner, "fit.bootstrap"), (plots.surface, "fit_surface")):
        with pytest.raises(bootfit.InputError, match=remedy):
            plot(line, Figure())
    with pytest.raises(bootfit.InputError, match="pick one"):
        bootfit.fit_polynomial(X, [Y] * 21, 1).plot(Figure())
    with pytest.raises(bootfit.InputError, match="no option x_label"):
        line.plot(Figure(), x_label="time")


def test_typed_labels_are_mathematics_and_names_are_not(line):
    ax = drawn(line.plot(Figure(), xlabel=r"$\alpha\alpha$"))
    assert ax.get_ylabel() == NOT_MATH
    later = drawn(line.plot(Figure())).set_xlabel(r"$\alpha\alpha$")
    for text in (ax.xaxis.label, later):  # two letters, not fourteen
        assert text.get_window_extent().width < 3 * text.get_window_extent().height
    with pytest.raises(bootfit.InputError, match="mathematics"):
        line.plot(Figure(), ylabel=NOT_MATH)
    figure = plots.corner(line.bootstrap(300), Figure(), labels={"slope": r"$\beta$"})
    assert drawn(figure).axes[7].get_xlabel() == r"$\beta$"


@pytest.mark.parametrize("first", [0.0, -0.2, 0.01])
def test_a_log_axis_shows_every_point(first):
    x = np.r_[first, np.geomspace(0.1, 100, 23)]
    ax = drawn(bootfit.fit_line(x, Y, yerr=0.3).plot(Figure(), xscale="log"))
    across = (ax.transScale + ax.transLimits).transform(np.stack([x, Y], 1))[:, 0]
    assert 0 < across[0] < 0.15 and 0.85 < across[-1] < 1
    assert np.diff(across[-9:]) == pytest.approx(across[-1] - across[-2], rel=0.01)


def test_huge_errors_run_off_the_axes_and_ordinary_ones_do_not():
    ax = bootfit.fit_line(X, Y, yerr=np.r_[500, np.full(23, 4.0)]).plot(Figure(), legend=False)
    low, high = ax.get_ylim()
    assert Y.min() - 10 < low < Y[1:].min() - 4 and Y.max() + 4 < high < Y.max() + 10


def test_groups_share_a_panel_and_a_legend_that_hides_no_point():
    names = np.repeat([NOT_MATH, "_b", "lone"], [24, 24, 1])
    x, y = np.r_[X, X, 5], np.r_[Y, 22 - Y, 30]
    fits = bootfit.fit_line(x, y, yerr=0.3, by=names)
    ax = drawn(fits.plot(Figure()))
    texts = [text.get_text().replace("\\$", "$").strip() for text in ax.get_legend().texts]
    assert texts == [NOT_MATH, "_b", "lone (too_few_points)", "95% confidence", "intrinsic scatter"]
    for name, key in zip([NOT_MATH, "_b"], ax.get_legend().legend_handles, strict=False):
        points, mean = [line for line in ax.lines if line.get_color() == key.get_color()][:2]
        assert points.get_ydata() == pytest.approx(y[names == name])
        assert mean.get_ydata() == pytest.approx(fits[name].predict(mean.get_xdata()))
    places = ax.transData.transform(np.stack([x, y], 1))
    assert ax.get_legend().get_window_extent().count_contains(places) == 0
    left = drawn(plots.residuals(fits, Figure())).lines[1]
    assert left.get_ydata() == pytest.approx(fits["_b"].residuals)


def test_dates_are_on_a_date_axis_and_tuples_name_groups():
    days = np.datetime64("2021-03-25") + 30 * np.arange(24).astype("m8[D]")
    fit = bootfit.fit_line(days, Y, yerr=0.3)
    for plot in (plots.residuals, plots.curve):
        ax = drawn(plot(fit, Figure()))
        assert ax.lines[0].get_xdata() == pytest.approx(ax.convert_xunits(days), abs=1e-6)
        assert "2022" in [text.get_text() for text in ax.get_xticklabels()]
    at_days = np.interp(ax.convert_xunits(days), *labelled(ax, "fit").get_data())
    assert at_days == pytest.approx(fit.predict(days))

    table = {"site": np.repeat(["a", "b", "c"], 8), "run": np.repeat(days[:3].astype("M8[ns]"), 8)}
    fits = bootfit.fit_line(X, Y, yerr=0.3, by=["site", "run"], data=table)
    assert fits.plot(Figure()).get_legend().texts[0].get_text() == "a, 2021-03-25"
