"""Sphinx settings. What only Sphinx understands is added here, so the pages stay plain Markdown."""

import re
from typing import Any

from sphinx.application import Sphinx

import bootfit

project, release = "bootfit", bootfit.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
myst_heading_anchors = 3
html_theme, html_title, html_show_copyright = "furo", f"bootfit {release}", False
autodoc_default_options = {"members": True}
autodoc_member_order, autodoc_typehints = "bysource", "none"
napoleon_google_docstring, napoleon_use_rtype = False, False
# In a plain list, names may share an entry, and a shape is not looked up as if it were a class.
napoleon_use_param = False
napoleon_custom_sections = [("Attributes", "params_style")]


def add_directives(app: Sphinx, page: str, source: list[str]) -> None:
    """A comment such as ``<!-- automodule:: name -->`` is a directive, for each name in it.

    The site's contents are the links that begin the rows of the index's tables.
    """
    text = re.sub(
        r"^<!-- (auto\w+)::([\w.\s]*\w)(.*?) -->", _directive, source[0], flags=re.M | re.S
    )
    if page == "index":
        for section in text.split("\n## ")[1:]:
            pages = "\n".join(re.findall(r"^\| \[.*?\]\((\S+)\.md\)", section, re.M))
            text += (
                f"\n```{{toctree}}\n:hidden:\n:caption: {section.splitlines()[0]}\n{pages}\n```\n"
            )
    source[0] = text


def _directive(comment: re.Match[str]) -> str:
    kind, names, options = comment.groups()
    each = (f".. {kind}:: {name}{options}\n" for name in names.split())
    return "```{eval-rst}\n" + "\n".join(each) + "```"


def keep_colons(app: Sphinx, kind: str, *rest: Any) -> None:
    """Napoleon takes what precedes a property's first colon for its type, so give it none."""
    if kind in ("property", "attribute") and (lines := rest[-1]) and ": " in lines[0]:
        lines[0] = f": {lines[0]}"


def setup(app: Sphinx) -> None:
    app.connect("source-read", add_directives)
    app.connect("autodoc-process-docstring", keep_colons, priority=0)
