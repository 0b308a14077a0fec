"""The files that the command writes."""

import os
import tempfile
from argparse import Namespace
from pathlib import Path
from typing import Any

from bootfit.errors import InputError

FIGURES = ("plot", "residuals", "corner")
#: matplotlib's formats, less those that need LaTeX or have no header.
IMAGE_FORMATS = ("png", "pdf", "svg", "eps", "ps", "jpg", "jpeg", "tif", "tiff", "webp")
DPI = 200


def check(args: Namespace) -> None:
    """Refuse, before any long run, a path that could not be written or should not be."""
    if args.command == "demo":
        return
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


def draw_figures(args: Namespace, result: Any) -> None:
    fit = getattr(result, "fit", result)
    if args.plot:
        labels = {axis: text for axis in "xy" if (text := getattr(args, f"{axis}label"))}
        if args.command != "surface" and len(args.x) == 1:
            save_figure(args.plot, "curve", result, labels, level=args.level, method=args.interval)
        else:
            save_figure(args.plot, "plot", fit, labels)
    if args.residuals:
        save_figure(
            args.residuals, "surface_maps" if args.command == "surface" else "residuals", fit
        )
    if args.corner:
        save_figure(args.corner, "corner", result)


def save_figure(
    path: str | Path, plot: str, result: Any, labels: dict[str, str] | None = None, **options: Any
) -> None:
    """Draw with the function of ``bootfit.plots`` named ``plot``, with no need of a display."""
    from matplotlib.figure import Figure

    from bootfit import plots

    figure = Figure()
    getattr(plots, plot)(result, ax=figure, **options)
    plots.canvas.label(figure.axes[0], **(labels or {}))
    figure.savefig(path, dpi=DPI)


def _same_file(path: Path, other: Path) -> bool:
    if path.exists() and other.exists():
        return path.samefile(other)
    return os.path.realpath(path) == os.path.realpath(other)
