"""The numbers that ``--derive``, ``--predict`` and ``--invert`` ask for."""

from argparse import Namespace
from typing import Any

from bootfit.core.data import Relative
from bootfit.errors import InputError
from bootfit.inference import fit_intervals
from bootfit.reports.summary import check_derived
from bootfit.results.derived import Derived


def asked_of(args: Namespace, result: Any) -> list[Derived]:
    """From the replicates if ``result`` is a bootstrap, unless ``--interval`` names the fit's."""
    fit = getattr(result, "fit", result)
    source = fit if args.interval in fit_intervals.METHODS else result
    resampled = {} if source is fit else {"method": args.interval}
    band = args.interval if source is not fit or args.interval in fit_intervals.METHODS else None
    found = [
        *(source.derive(formula, args.level, **resampled) for formula in args.derive),
        *(_prediction(source, point, args.level, band) for point in args.predict),
        *(_inverse(args, fit, *reading) for reading in args.invert),
    ]
    check_derived(fit, found)
    return found


def _prediction(result: Any, point: tuple[Any, ...], level: float, method: str | None) -> Derived:
    fit = getattr(result, "fit", result)
    *variables, response = fit.labels.values()
    if len(point) != len(variables):
        raise InputError(
            f"each --predict needs {len(variables)} value{'s' * (len(variables) > 1)}, for "
            f"{' and '.join(variables)}; join the values of one point with commas"
        )
    error = result.predict_stderr(*point)
    band = result.band(*point, level=level, method=method)
    where = ", ".join(
        at if isinstance(at, str) else f"{name} = {at:.12g}"
        for name, at in zip(variables, point, strict=True)
    )
    return Derived.of((fit.predict(*point), error, band), f"{response} at {where}", level)


def _inverse(args: Namespace, fit: Any, y: float, error: float | None, percent: bool) -> Derived:
    given = "" if error is None else f" ± {error:.12g}{'%' * percent}"
    yerr: Any = None if error is None else error / args.sigmas
    yerr = Relative(yerr / 100) if percent else yerr
    found = fit.invert(y, yerr, args.level, repeats=args.repeats or 1)
    found.name += f" at {[*fit.labels.values()][-1]} = {y:.12g}{given}"
    return found
