"""Published tables, with their correlations and limits."""

import contextlib
import io
from functools import partial
from pathlib import Path

import numpy as np
import peers
from races import Race, report
from workloads import disagreement, once, values, warm, with_variances

import bootfit

TABLES = (
    "btfr_sparc",
    "hogg2010",
    "isochron_pbpb",
    "lrlx_upper_limits",
    "msigma",
    "pearson_york",
    "planck_clusters",
)


def real_bootstraps(folder):
    """Our default against the SciPy loop, whose likelihood is simpler, so the answers differ."""
    for name in TABLES:
        table = bootfit.read_table(Path(folder, f"{name}.csv"))
        columns = np.array([table[column] for column in ("x", "y", "x_err", "y_err")])
        options = {"rho": table.get("rho_x_y"), "upper": table.get("y_is_upper_limit")}
        indices = np.random.default_rng(0).integers(0, table.n_rows, (100, table.n_rows))
        rows = with_variances(np.nan_to_num(columns))
        theirs = once(partial(peers.loop, peers.scipy_line, rows, indices)) / 100
        for robust in (False, True):
            fit = bootfit.fit_line(*columns, robust=robust, **options)
            job = f"{'robust ' * robust}bootstrap of `{name}`, N = {fit.n}"
            report(job, Race(job, fit, 10_000).time, "SciPy loop", theirs)


def real_fits(folder):
    import odrpack
    from hyperfit.linfit import LinFit

    def hyperfit(x, y, dx, dy):
        cov = np.array([[dx**2, 0 * x], [0 * x, dy**2]])
        with contextlib.redirect_stdout(io.StringIO()):
            (slope, intercept), scatter, _ = LinFit(np.array([x, y]), cov).optimize(
                ((0, 10), (-10, 10), (1e-5, 5))
            )
        return [intercept, slope, scatter]

    def odr(x, y, dx, dy):
        return odrpack.odr_fit(
            lambda x, p: p[0] + p[1] * x, x, y, [1.0, 1.0], weight_x=dx**-2, weight_y=dy**-2
        ).beta

    for name, likelihood, label, peer in (
        ("btfr_sparc", "orthogonal", "hyperfit", hyperfit),
        ("pearson_york", "york", "odrpack", odr),
    ):
        table = bootfit.read_table(Path(folder, f"{name}.csv"))
        columns = np.array([table[column] for column in ("x", "y", "x_err", "y_err")])
        run, theirs = (
            partial(bootfit.fit_line, *columns, likelihood=likelihood),
            warm(partial(peer, *columns)),
        )
        fit, answer = run(), peer(*columns)
        apart = disagreement(values(fit.params)[:2], answer[:2], values(fit.stderr)[:2])
        report(f"one fit of `{name}`", warm(run, 10), label, theirs, apart)
