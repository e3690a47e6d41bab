"""A report as one self-contained HTML page: tables and inline SVG plots, with no script."""

from moorage_cli.report.page import Block, Heading, Table, Text, render_page, write_report
from moorage_cli.report.plots import BarChart, LineChart

__all__ = [
    "BarChart",
    "Block",
    "Heading",
    "LineChart",
    "Table",
    "Text",
    "render_page",
    "write_report",
]
