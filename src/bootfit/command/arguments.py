"""The command's options."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Sequence
from typing import Any

from bootfit import __version__
from bootfit.command import values

FIT_INTERVALS = ("profile", "hessian", "sandwich")
BOOTSTRAP_INTERVALS = ("expanded", "percentile", "basic", "bca")
#: The ways to give an axis its errors: what ``bootfit.log10`` calls each, its flag and its help.
ERROR_FORMS = {
    "error": (
        "--{}err",
        "1-sigma errors of {}: a column, a constant such as 0.1 or 2.0, or a share: 5%%",
    ),
    "percent": ("--{}err-percent", "a column of errors in percent of {}"),
    "minus": ("--{}err-minus", "distances down to the lower end of {}'s 1-sigma range"),
    "plus": ("--{}err-plus", "distances up to the upper end of {}'s range"),
    "low": ("--{}-low", "the lower end of {}'s range itself"),
    "high": ("--{}-high", "the upper end of {}'s range itself"),
}
SCALINGS = {"auto": "auto", "always": True, "never": False, "true": True, "false": False}
EXIT_CODES = (
    "Exit codes: 0 success, 1 the fit failed, 2 bad usage or input, 3 some groups failed, "
    "130 interrupted."
)


def parse(argv: Sequence[str] | None) -> Namespace:
    about = "Fit lines, planes, curves and surfaces to a table, with intervals and bootstraps."
    parser = ArgumentParser("bootfit", description=about, epilog=EXIT_CODES)
    parser.add_argument("--version", action="version", version=f"bootfit {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)

    demo = commands.add_parser("demo", help="fit and bootstrap a simulated example")
    demo.add_argument("--output", default="bootfit-demo", metavar="DIR", help="for the figures")
    demo.add_argument("--no-cache", action="store_true", help="keep no compiled programs")
    demo.set_defaults(distributed=False)

    needed = {"surface": "--z COL ", "curve": "--model FORMULA "}
    for name, formula in (
        ("line", "y = intercept + slope (x - pivot), with intrinsic scatter"),
        ("plane", "a line with several predictors"),
        ("curve", "y = a formula in x, with no need of start values"),
        ("surface", "a polynomial in x and y, through scattered points or a FITS image"),
    ):
        command = commands.add_parser(
            name,
            help=formula,
            description=f"Fit {formula}. A column is a name, or a number from 1.",
            usage=f"bootfit {name} FILE --x COL --y COL {needed.get(name, '')}...",
            epilog=EXIT_CODES,
            allow_abbrev=False,
        )
        command.add_argument(
            "file", nargs="?", metavar="FILE", help="a table, or - for standard input"
        )
        _add_columns(command.add_argument_group("columns").add_argument, name)
        add_model = {"surface": _add_surface, "curve": _add_curve}.get(name, _add_linear)
        add = command.add_argument_group("model").add_argument
        add_model(add, name)
        _add_noise(add)
        for title, add_options in (
            ("rows and file format", _add_reading),
            ("uncertainty", _add_uncertainty),
            ("numbers that follow from the fit", _add_answers),
            ("output", _add_output),
            ("computing", _add_computing),
        ):
            add_options(command.add_argument_group(title).add_argument)

    args = parser.parse_args(argv)
    if args.command == "demo":
        return args
    if args.file is None and len(args.by or ()) > 1:  # as in --by site data.csv
        args.file = args.by.pop()
    if conflict := _conflict(args):
        commands.choices[args.command].error(conflict)
    for option in ("pivot", "origin", "predict"):
        if (given := getattr(args, option, None)) is not None:
            setattr(args, option, values.in_iso(given, f"--{option}", args.date_order))
    return args


Add = Callable[..., Any]


def _add_columns(add: Add, command: str) -> None:
    surface = command == "surface"
    for axis in "xyz" if surface else "xy":
        several = (command, axis) == ("plane", "x")
        style = {"metavar": "COL", "action": "extend", "nargs": "+" if several else 1}
        meaning = "the predictors; give their errors in the same order" if several else None
        add(f"--{axis}", required=not surface, help=meaning or f"values of {axis}", **style)
        for form, (flag, meaning) in ERROR_FORMS.items():
            add(flag.format(axis), dest=f"{axis}_{form}", help=meaning.format(axis), **style)
        meaning = f"fit log10 of {axis}; its errors are given before the log"
        if several:
            add(
                "--log-x",
                nargs="*",
                action="extend",
                metavar="COL",
                help=f"{meaning} (all, or COL)",
            )
        else:
            add(f"--log-{axis}", action="store_const", const=[], help=meaning)
    meaning = "the errors are N sigma, as in the 2 of an isochron table (1)"
    add("--sigmas", type=values.positive, default=1.0, metavar="N", help=meaning)
    add("--weights", metavar="COL", help="relative weights: inverse variances, or sampling weights")
    add("--counts", metavar="COL", help="how many times each row was observed")
    if command in ("line", "plane"):
        add("--rho", metavar="COL", help="correlation of the x and y errors, or a constant")
    for side in ("upper", "lower"):
        meaning = f"flags the {side} limits on {'yz'[surface]}: 1, true, < or >"
        add(f"--{side}", metavar="COL", help=meaning)
    meaning = f"{'yz'[surface]} was cut to this range, as fitted: columns, constants or none"
    add("--truncated", nargs=2, metavar=("LOW", "HIGH"), help=meaning)
    add("--ycov", metavar="FILE", help="the covariance between the rows: a matrix of numbers")


def _add_linear(add: Add, command: str) -> None:
    likelihoods = ("conditional", "mixture", "marginal", "vertical", "orthogonal", "york")
    add("--likelihood", choices=likelihoods, help="default: unbiased however the errors arose")
    add(
        "--pivot",
        type=values.number_or_date,
        action="extend",
        nargs="+" if command == "plane" else 1,
        metavar="X",
        help="the x of the intercept, a date or as fitted: with --log-x, give 2.3 for 200",
    )


def _add_curve(add: Add, command: str) -> None:
    add("--model", required=True, metavar="FORMULA", help="such as 'a*exp(-x/tau) + c'")
    several = {"nargs": "+", "action": "extend"}
    add("--start", type=values.setting, metavar="NAME=VALUE", help="any that you know", **several)
    add(
        "--bounds", type=values.bounds, metavar="NAME=LOW,HIGH", help="such as tau=0,inf", **several
    )
    add(
        "--search", choices=("auto", "local", "global"), default="auto", help="for the best minimum"
    )
    add("--scatter", action="store_true", help="also fit an intrinsic scatter along y")
    add(
        "--origin",
        type=values.number_or_date,
        metavar="DATE",
        help="from which an x of dates counts",
    )


def _add_noise(add: Add) -> None:
    add("--noise", choices=("gaussian", "poisson"), default="gaussian", help="poisson for counts")
    add("--robust", action="store_true", help="discount outliers, with Student-t residuals")
    add("--errors", choices=("auto", "given"), help="given: never move them to the fitted values")
    add(
        "--fix",
        type=values.setting,
        action="append",
        metavar="NAME=VALUE",
        help="such as scatter=0",
    )
    add(
        "--prior",
        type=values.prior,
        action="append",
        metavar="NAME=VALUE,ERROR",
        help="a constraint",
    )


def _add_surface(add: Add, command: str) -> None:
    add(
        "--degree",
        type=values.whole(0),
        nargs="+",
        default=[2],
        metavar="N",
        help="total (2), or x y",
    )
    add(
        "--origin",
        type=values.number_or_date,
        nargs=2,
        default=[0, 0],
        metavar=("X", "Y"),
        help="of the terms",
    )
    add("--scatter", action="store_true", help="also fit an intrinsic scatter along z")
    add("--peak", action="store_true", help="also report the stationary point, with its errors")


def _add_reading(add: Add) -> None:
    meaning = "one fit for each label in this column, or each combination in several"
    add("--by", nargs="+", action="extend", metavar="COL", help=meaning)
    add(
        "--shared",
        nargs="+",
        action="extend",
        metavar="NAME",
        help="parameters common to --by's fits",
    )
    add("--where", action="append", default=[], metavar="TEST", help="such as 'z<0.1'")
    add(
        "--missing",
        action="append",
        default=[],
        metavar="MARK",
        help="a gap, such as -999; or nothing, if every value is meant",
    )
    add("--omit-nan", action="store_true", help="leave out infinite values, as gaps always are")
    add("--delimiter", metavar="CHAR", help="one character, tab or space")
    add("--decimal", metavar="CHAR", help=". or ,")
    add("--date-order", choices=("dmy", "mdy", "ymd"), help="for dates such as 03/04/2021")
    add("--encoding", metavar="NAME", help="such as latin-1")
    add("--sheet", metavar="NAME", help="a workbook's sheet, or a FITS table or image")


def _add_uncertainty(add: Add) -> None:
    add("--level", type=values.level, default=0.95, metavar="P", help="of the intervals (0.95)")
    add("--interval", choices=FIT_INTERVALS + BOOTSTRAP_INTERVALS, help="the last four resample")
    add(
        "--scale-errors",
        type=str.lower,
        choices=SCALINGS,
        default="auto",
        metavar="WHEN",
        help="scale errors to the residuals: auto (if the data reject them), always or never",
    )
    add("--bootstrap", type=values.whole(0), default=0, metavar="N", help="refit N resamples")
    add("--seed", type=values.whole(0), default=0, metavar="S", help="of the resamples (0)")
    add(
        "--method",
        choices=("pairs", "block", "residual", "wild", "parametric"),
        help="default: pairs",
    )
    add(
        "--block-length",
        type=values.whole(1),
        metavar="N",
        help="rows in a run (from the residuals)",
    )
    add("--strata", metavar="COL", help="resample within each label")
    add("--clusters", metavar="COL", help="resample whole labels")


def _add_answers(add: Add) -> None:
    several = {"nargs": "+", "action": "extend", "default": []}
    meaning = "a function of the parameters, such as 'age=log(1+slope)/1.42e-11'"
    add("--derive", metavar="NAME=FORMULA", help=meaning, **several)
    meaning = "the mean at X, as fitted; for several variables write X1,X2"
    add("--predict", type=values.point, metavar="X", help=meaning, **several)
    meaning = "the x of a new reading, as fitted, with any error: 0.42, 0.42,0.01 or 0.42,3%%"
    add("--invert", type=values.reading, metavar="Y[,ERROR]", help=meaning, **several)
    add("--repeats", type=values.whole(1), metavar="N", help="each Y is the mean of N readings (1)")


def _add_output(add: Add) -> None:
    add("--format", choices=("table", "json", "csv", "latex"), default="table", help="of stdout")
    add("--json", action="store_const", dest="format", const="json", help="as --format json")
    add("--plot", metavar="IMAGE", help="draw the fit with its data (.png, .pdf, .svg, ...)")
    add("--xlabel", metavar="TEXT", help="for figures; it may hold $mathematics$")
    add("--ylabel", metavar="TEXT", help="likewise")
    for axis in "xy":
        add(f"--{axis}scale", choices=("linear", "log"), help="of that axis; the fit is the same")
    add("--residuals", metavar="IMAGE", help="draw the residuals")
    add("--corner", metavar="IMAGE", help="draw the replicates")
    add("--save", metavar="FILE", help="store the result for bootfit.load")


def _add_computing(add: Add) -> None:
    add("--checkpoint", metavar="DIR", help="keep finished work here, and resume from it")
    add("--devices", type=values.devices, metavar="N", help="a count, cpu or gpu (all)")
    add("--float32", action="store_true", help="try each solve in single precision first")
    add("--distributed", action="store_true", help="share the work among several processes")
    add("--coordinator", metavar="HOST:PORT", help="where process 0 listens")
    add("--processes", type=values.whole(1), metavar="N", help="how many there are")
    add("--process-id", type=values.whole(0), metavar="I", help="which this is, from 0")
    add("--no-cache", action="store_true", help="keep no compiled programs")


def _conflict(args: Namespace) -> str | None:
    if args.file is None:
        return "FILE is missing; give it straight after the command"
    for needed, options in (
        ("bootstrap", ("method", "block_length", "strata", "clusters", "corner")),
        ("by", ("shared",)),
        ("invert", ("repeats",)),
        ("plot", () if args.residuals else ("xlabel", "xscale")),
        ("plot", ("ylabel", "yscale")),
        ("distributed", ("coordinator", "processes", "process_id")),
    ):
        for option in options:
            if getattr(args, option) is not None and not getattr(args, needed):
                return f"--{option.replace('_', '-')} needs --{needed}"
    if args.ycov and (args.where or getattr(args, "log_z", args.log_y) is not None):
        return (
            "--ycov is for every row as it stands in the file, so it takes no --where or logarithm"
        )
    if args.invert and (args.command == "surface" or len(args.x) > 1):
        return "--invert needs a fit of one variable"
    if args.ycov and args.sigmas != 1:
        return "--ycov is a covariance, so it takes no --sigmas"
    if args.interval in BOOTSTRAP_INTERVALS and not args.bootstrap:
        return f"--interval {args.interval} needs --bootstrap"
    if args.by and (args.corner or (args.command == "surface" and (args.plot or args.residuals))):
        return "that figure shows one fit; choose a group with --where in place of --by"
    if args.command == "surface" and len(args.degree) > 2:
        return "--degree takes one number, or one each for x and y"
    for axis in "yz" if args.command == "plane" else "xyz":
        if len(getattr(args, axis, None) or ()) > 1:
            return f"give --{axis} once; bootfit plane takes several --x"
    if args.command in ("line", "plane") and len(args.pivot or [0]) not in (1, len(args.x)):
        return "give one --pivot, or one for each --x"
    return None
