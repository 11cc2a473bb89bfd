"""Tables, figures and HTML pages.

A run's `Results` has `table` and `figure` of its own. These take any summary, such as the one
from `simstudy.summarise`.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from simstudy.report.specs import FigureSpec, TableSpec

if TYPE_CHECKING:
    import xarray as xr

    from simstudy.report.figures.style import Figure
    from simstudy.report.tables.model import Table

__all__ = ["figure", "table"]


def table(summary: "xr.Dataset", measures: str | Sequence[str], **options: Any) -> "Table":
    """A table of measures. The options are listed in docs/tables-and-figures.md."""
    from simstudy.report.tables.make import make_table

    return make_table(summary, TableSpec.parse("table", {"measures": measures, **options}))


def figure(
    summary: "xr.Dataset", kind: str, measure: str | Sequence[str], **options: Any
) -> "Figure":
    """A matplotlib figure. The kinds and options are listed in docs/tables-and-figures.md."""
    from simstudy.report.figures.make import make_figure

    spec = FigureSpec.parse("figure", {"kind": kind, "measure": measure, **options})
    return make_figure(summary, spec)
