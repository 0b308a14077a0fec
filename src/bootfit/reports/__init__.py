"""Results as text, HTML, LaTeX, tables, CSV and JSON, all rendered from one ``Summary``."""

from bootfit.reports.answers import comparison, quantity
from bootfit.reports.display import html, text
from bootfit.reports.records import csv, json, table
from bootfit.reports.tex import latex

__all__ = ["comparison", "csv", "html", "json", "latex", "quantity", "table", "text"]
