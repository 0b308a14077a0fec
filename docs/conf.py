"""Sphinx settings. What only Sphinx understands is added here, so the pages stay plain Markdown."""

import re

from sphinx.application import Sphinx

import bootfit

project, release = "bootfit", bootfit.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
myst_heading_anchors = 3
html_theme, html_title, html_show_copyright = "furo", f"bootfit {release}", False
autodoc_default_options = {"members": True}
autodoc_member_order, autodoc_typehints = "bysource", "none"
napoleon_google_docstring, napoleon_use_rtype = False, False
# As a list, attributes may share an entry, as parameters do.
napoleon_custom_sections = [("Attributes", "params_style")]


def add_directives(app: Sphinx, page: str, source: list[str]) -> None:
    """A comment such as ``<!-- automodule:: name -->`` is a directive.

    The site's contents are the links that begin the rows of the index's tables.
    """
    text = re.sub(r"^<!-- (auto\w+::.*?) -->", _directive, source[0], flags=re.M | re.S)
    if page == "index":
        for section in text.split("\n## ")[1:]:
            pages = "\n".join(re.findall(r"^\| \[.*?\]\((\S+)\.md\)", section, re.M))
            text += (
                f"\n```{{toctree}}\n:hidden:\n:caption: {section.splitlines()[0]}\n{pages}\n```\n"
            )
    source[0] = text


def _directive(comment: re.Match[str]) -> str:
    return f"```{{eval-rst}}\n.. {comment[1]}\n```"


def setup(app: Sphinx) -> None:
    app.connect("source-read", add_directives)
