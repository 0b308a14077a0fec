"""The files that the command writes."""

import os
import tempfile
from argparse import Namespace
from pathlib import Path
from typing import Any

lazy from matplotlib.figure import Figure

from bootfit.errors import InputError
lazy from bootfit import plots
lazy from bootfit.plots.canvas import typed
lazy from bootfit.plots.groups import MOST_GROUPS

FIGURES = ("plot", "residuals", "corner")
#: matplotlib's formats, less those that need LaTeX or have no header.
IMAGE_FORMATS = ("png", "pdf", "svg", "eps", "ps", "jpg", "jpeg", "tif", "tiff", "webp")
DPI = 200


def check(args: Namespace) -> None:
    """Refuse, before any long run, a path that could not be written or should not be."""
    if args.command == "demo":
        return
    for label in filter(None, (args.xlabel, args.ylabel)):
        typed(label)
    taken = {"the input file": Path(os.path.expanduser(args.file))}
    for option in (*FIGURES, "save"):
        if (given := getattr(args, option)) is None:
            continue
        path, flag = Path(given), f"--{option}"
        for owner, other in taken.items():
            if _same_file(path, other):
                raise InputError(f"{flag} {given} would overwrite {owner}; choose another name")
        if option in FIGURES and path.suffix[1:].lower() not in IMAGE_FORMATS:
            raise InputError(f"{flag} {given} must end in one of .{', .'.join(IMAGE_FORMATS)}")
        if path.exists() and not (path.is_file() and os.access(path, os.W_OK)):
            raise InputError(f"{flag} {given} is not a file that can be written")
        require_writable(path.parent, f"{flag} {given}")
        taken[f"that of {flag}"] = path


def require_writable(folder: Path, what: str) -> None:
    try:
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(f"{what} cannot be written: {error.strerror}: {folder}") from None


def check_groups(args: Namespace, fit: Any) -> None:
    """Refuse, before any bootstrap, more groups than a figure can show."""
    if fit.shape and (args.plot or args.residuals) and len(fit) > MOST_GROUPS:
        raise InputError(
            f"a figure shows up to {MOST_GROUPS} groups, and --by makes {len(fit):,}; "
            "choose some with --where"
        )


def draw_figures(args: Namespace, result: Any) -> None:
    fit = getattr(result, "fit", result)
    of_x = {"xlabel": args.xlabel, "xscale": args.xscale}
    axes = of_x | {"ylabel": args.ylabel, "yscale": args.yscale}
    if args.plot and args.command != "surface" and len(args.x) == 1:
        save_figure(args.plot, "curve", result, level=args.level, method=args.interval, **axes)
    elif args.plot:
        save_figure(args.plot, "plot", fit, **axes)
    if args.residuals and args.command == "surface":
        save_figure(args.residuals, "surface_maps", fit, **axes)
    elif args.residuals:
        save_figure(args.residuals, "residuals", fit, **of_x)
    if args.corner:
        save_figure(args.corner, "corner", result)


def save_figure(path: str | Path, plot: str, result: Any, **options: Any) -> None:
    """Draw with the function of ``bootfit.plots`` named ``plot``, with no need of a display."""
    figure = Figure()
    getattr(plots, plot)(result, ax=figure, **options)
    figure.savefig(path, dpi=DPI)


def _same_file(path: Path, other: Path) -> bool:
    if path.exists() and other.exists():
        return path.samefile(other)
    return os.path.realpath(path) == os.path.realpath(other)
