"""Names from a user's file, made inert for each place where they are shown."""

import re

_TEX = {character: "\\" + character for character in "#$%&_{}"} | {
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
}
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


def printable(name: object) -> str:
    """With control characters spelled out, so that a terminal does not obey them."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(name))


def tex_text(name: object) -> str:
    """Upright text, in or out of math mode."""
    return r"\textrm{" + printable(name).translate(str.maketrans(_TEX)) + "}"


def spreadsheet_text(name: object) -> str:
    """With a leading apostrophe where a spreadsheet would see a formula."""
    shown = printable(name)
    is_formula = shown.lstrip().startswith(tuple("=+-@")) and not _NUMBER.fullmatch(shown)
    return "'" * is_formula + shown
