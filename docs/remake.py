"""Remake the output and figures that the manual shows: ``python docs/remake.py [PAGE ...]``.

A text block straight after a Python block gets what that prints, unless it has gaps. A PNG that a
page saves and shows goes to ``images``. The figures of measurements come from ``benchmarks``.
"""

import contextlib
import io
import re
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import matplotlib
from PIL import Image

DOCS = Path(__file__).resolve().parent
BLOCK = re.compile(
    r"^```python\n(?P<code>.*?)^```\n(\s*^```text\n(?P<shown>.*?)^```)?", re.S | re.M
)
#: On a line of its own in the output, this stands for any lines.
GAP = "..."


def run(text: str, name: str) -> Iterator[tuple[re.Match[str], str]]:
    """Run a page's blocks in turn. Yields each that shows its output, with what it printed."""
    namespace: dict[str, object] = {}
    for block in BLOCK.finditer(text):
        code = "\n" * text.count("\n", 0, block.start("code")) + block["code"]
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            exec(compile(code, name, "exec"), namespace)
        if block["shown"] is not None:
            yield block, printed.getvalue()


def remake(page: Path) -> None:
    text = page.read_text("utf-8")
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for block, printed in reversed(list(run(text, page.name))):
            if GAP not in block["shown"].splitlines():
                text = text[: block.start("shown")] + printed + text[block.end("shown") :]
        for saved in Path().glob("*.png"):
            if f"images/{saved.name})" in text:
                with Image.open(saved) as image:
                    few_colours = image.convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE)
                few_colours.save(DOCS / "images" / saved.name, optimize=True)
    page.write_text(text, "utf-8")


if __name__ == "__main__":
    matplotlib.use("agg")
    matplotlib.rcParams["savefig.dpi"] = 120
    for page in [DOCS / f"{name}.md" for name in sys.argv[1:]] or sorted(DOCS.glob("*.md")):
        if re.search(r"```text|savefig", page.read_text("utf-8")):
            remake(page)
