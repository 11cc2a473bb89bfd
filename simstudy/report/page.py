"""A self-contained HTML page. All text that is given to it stays text."""

import base64
import struct
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cache
from html import escape
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from simstudy.atomic import replacing
from simstudy.report.tables.markup import TABLE_CSS, to_html
from simstudy.report.tables.model import Table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_ROWS, _MOST_CELLS = 400, 10_000
_SCREEN_SCALE = 0.6  # of a figure's pixels, so that its text is about the size of the page's


class _Heading(NamedTuple):
    html: str


class Page:
    """Add the parts in order, then `save`. Three or more sections get a table of contents."""

    def __init__(self, title: str) -> None:
        self._title = escape(title)
        self._parts: list[str | _Heading] = []

    def heading(self, text: str) -> None:
        self._parts.append(_Heading(escape(text)))

    def subheading(self, text: str) -> None:
        self._parts.append(f"<h3>{escape(text)}</h3>")

    def paragraph(self, text: str) -> None:
        self._parts.append(f"<p>{escape(text)}</p>")

    def warning(self, text: str) -> None:
        self._parts.append(f'<p class="warning">{escape(text)}</p>')

    def bullets(self, texts: Iterable[str]) -> None:
        self._parts.append(f"<ul>{''.join(f'<li>{escape(text)}</li>' for text in texts)}</ul>")

    def facts(self, facts: Mapping[str, object]) -> None:
        """Names beside their values."""
        rows = [f"<dt>{escape(k)}</dt><dd>{escape(str(v))}</dd>" for k, v in facts.items()]
        self._parts.append("\n".join(["<dl>", *rows, "</dl>"]))

    def code(self, title: str, text: str) -> None:
        """Preformatted text, folded under its title."""
        self._parts.append(
            f"<details><summary>{escape(title)}</summary><pre>{escape(text)}</pre></details>"
        )

    def table(self, table: Table) -> None:
        """A very long table is cut, with a note that says so."""
        layout = table.layout
        most = max(min(_MOST_ROWS, _MOST_CELLS // max(len(layout.headings), 1)), 1)
        if len(layout.rows) > most:
            cut = f"This page shows the first {most:,} of {len(layout.rows):,} rows."
            layout = replace(layout, rows=layout.rows[:most], notes=[cut, *layout.notes])
        self._parts.append(to_html(layout))

    def figure(self, figure: "bytes | Figure", caption: str) -> None:
        """Takes the PNG that `save_figure` returned, or a figure that is not saved elsewhere."""
        if not isinstance(figure, bytes):
            from simstudy.report.figures.style import png_bytes

            figure = png_bytes(figure)
        width, height = (
            round(size * _SCREEN_SCALE) for size in struct.unpack(">II", figure[16:24])
        )
        self._parts.append(
            f'<figure><img alt="{escape(caption)}" width="{width}" height="{height}" '
            f'src="data:image/png;base64,{base64.b64encode(figure).decode("ascii")}">'
            f"<figcaption>{escape(caption)}</figcaption></figure>"
        )

    def extend(self, other: "Page") -> None:
        """Add all the parts of another page."""
        self._parts += other._parts

    def to_html(self) -> str:
        links: list[str] = []
        body = []
        for part in self._parts:
            if isinstance(part, _Heading):
                anchor = f"section-{len(links) + 1}"
                links.append(f'<a href="#{anchor}">{part.html}</a>')
                body.append(f'<h2 id="{anchor}">{part.html}</h2>')
            else:
                body.append(part)
        return "\n".join(
            [
                '<!doctype html>\n<html lang="en">\n<head>\n<meta charset="utf-8">',
                '<meta name="viewport" content="width=device-width, initial-scale=1">',
                f"<title>{self._title}</title>\n<style>\n{_css()}</style>\n</head>\n<body>",
                f"<h1>{self._title}</h1>",
                *([f"<nav>{' '.join(links)}</nav>"] if len(links) >= 3 else []),
                *body,
                "</body>\n</html>\n",
            ]
        )

    def save(self, path: Path | str) -> None:
        with replacing(Path(path)) as partial:
            partial.write_text(self.to_html(), encoding="utf-8", newline="\n")


@cache
def _css() -> str:
    return TABLE_CSS + files("simstudy.report").joinpath("templates/page.css").read_text("utf-8")
