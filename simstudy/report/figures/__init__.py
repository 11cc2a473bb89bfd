"""Figures."""

from collections.abc import Mapping
from pathlib import Path

from simstudy.atomic import replacing

# What drawing and saving a figure imports, which takes longer than the drawing.
FOR_FIGURES = (
    "matplotlib",
    "matplotlib.figure",
    "simstudy.report.figures.make",
    "matplotlib.backends.backend_pdf",
)


def write_files(stem: Path, contents: Mapping[str, bytes]) -> None:
    """Write a rendered figure: `stem` with each suffix added."""
    for suffix, content in contents.items():
        with replacing(stem.with_name(stem.name + suffix)) as partial:
            partial.write_bytes(content)
