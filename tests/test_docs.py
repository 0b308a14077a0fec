"""The manual's Python blocks and the examples run, and print what the manual shows."""

import re
import runpy
from decimal import Decimal
from pathlib import Path

import jax
import matplotlib.pyplot as plt
import pytest
from remake import BLOCK, GAP, run

ROOT = Path(__file__).resolve().parents[1]
NUMBER = re.compile(r"(-?\d+\.\d+(?:e[-+]?\d+)?)")
PAGES = [
    p
    for p in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if BLOCK.search(p.read_text("utf-8"))
]


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    yield
    plt.close("all")
    jax.config.update("jax_enable_x64", False)


def agrees(shown, printed):
    """But for spacing, gaps, and one in a decimal's last digit or the rounding of a long one."""
    pattern, expected = "", []
    for line in shown.splitlines():
        parts = NUMBER.split(line)
        words = [r"\s*".join(map(re.escape, ["", *part.split(), ""])) for part in parts[::2]]
        pattern += ".*?" if line == GAP else NUMBER.pattern.join(words)
        expected += map(Decimal, parts[1::2])
    # Single spaces keep the search short when it fails.
    found = re.fullmatch(pattern.replace(r"\s*\s*", r"\s*"), " ".join(printed.split()), re.DOTALL)
    return bool(found) and all(
        abs(Decimal(real) - number)
        <= max(Decimal(1).scaleb(number.as_tuple().exponent), abs(number) / 10**9)
        for real, number in zip(found.groups(), expected, strict=True)
    )


@pytest.mark.parametrize(
    ("printed", "same"),
    [
        ("slope   1.24 ± 0.10\nany\nlines\n30 rows", True),
        ("slope 1.25 ± 0.11\n30 rows", False),
        ("slope -1.23 ± 0.11\n30 rows", False),
        ("slope 1.23 ± 0.11\n31 rows", False),
        ("scatter 1.23 ± 0.11\n30 rows", False),
        ("", False),
    ],
)
def test_only_a_last_digit_may_differ(printed, same):
    assert agrees("slope 1.23 ± 0.11\n...\n30 rows\n", printed) == same


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_page(page):
    for block, printed in run(page.read_text("utf-8"), page.name):
        assert agrees(block["shown"], printed), f"run docs/remake.py; this now prints\n{printed}"


@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
def test_example(example):
    runpy.run_path(str(example), run_name="__main__")


def test_links_lead_somewhere():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text("utf-8")):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
