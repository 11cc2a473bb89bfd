"""Declarations of tables and figures: plain data, checked before a run."""

from simstudy.report.specs.common import AnySpec, Spec
from simstudy.report.specs.figures import FigureSpec
from simstudy.report.specs.tables import TableSpec

__all__ = ["AnySpec", "FigureSpec", "Spec", "TableSpec"]
