"""Tables as HTML, Markdown and plain text."""

import re
import textwrap
import unicodedata
from html import escape

from simstudy.report.tables.layout import COLUMN_GAP, TableLayout, spanned, with_minus

TABLE_CSS = """\
div.simstudy { overflow: auto; }
table.simstudy { border-collapse: collapse; font-variant-numeric: tabular-nums;
  border-top: 1.5px solid; border-bottom: 1.5px solid; }
table.simstudy th, table.simstudy td { padding: .15em .7em; text-align: left; font-weight: normal;
  vertical-align: top; }
table.simstudy thead { border-bottom: 1px solid; }
table.simstudy thead th { vertical-align: bottom; }
table.simstudy .number { text-align: right; white-space: nowrap; }
table.simstudy thead .centre { text-align: center; }
table.simstudy thead span { display: block; border-bottom: 1px solid; padding-bottom: .15em; }
table.simstudy .group > * { padding-top: .7em; }
table.simstudy .marked { background: #e69f0033; }
table.simstudy sup { display: inline-block; width: 0; line-height: 0; }
p.simstudy-caption { font-style: italic; margin: 1.4em 0 .4em; }
p.simstudy-note { font-size: .88em; margin: .4em 0 1.4em; max-width: 52em; }
"""


def to_html(table: TableLayout) -> str:
    """A fragment that `TABLE_CSS` styles."""
    lines = []
    if table.caption:
        lines.append(f'<p class="simstudy-caption">{escape(table.caption)}</p>')
    lines.append('<div class="simstudy"><table class="simstudy"><thead>')
    header = table.header()
    for row in header:
        cells = []
        for text, start, width in row:
            spans = row is not header[-1] and bool(text)
            cells.append(_html_heading(text, width, spans=spans, numeric=table.numeric[start]))
        lines.append(f"<tr>{''.join(cells)}</tr>")
    lines.append("</thead><tbody>")
    for opens_group, body_row in table.body(typeset=True):
        cells = [
            _html_cell(text, mark, in_stub=column < table.n_stub, numeric=table.numeric[column])
            for column, (text, mark) in enumerate(body_row)
        ]
        lines.append(('<tr class="group">' if opens_group else "<tr>") + "".join(cells) + "</tr>")
    lines.append("</tbody></table></div>")
    if table.notes:
        lines.append(f'<p class="simstudy-note"><i>Note.</i> {escape(with_minus(table.note))}</p>')
    return "\n".join(lines) + "\n"


def _html_heading(text: str, width: int, *, spans: bool, numeric: bool) -> str:
    attributes = f' colspan="{width}"' if width > 1 else ""
    if spans or numeric:
        attributes += ' class="centre"'
    if not text:
        return f"<td{attributes}></td>"
    content = f"<span>{escape(text)}</span>" if spans else escape(text)
    return f'<th scope="col"{attributes}>{content}</th>'


def _html_cell(text: str, mark: str, *, in_stub: bool, numeric: bool) -> str:
    tag, attributes = ("th", ' scope="row"') if in_stub and text else ("td", "")
    content, classes = escape(text), ["number"] if numeric else []
    if mark:
        content += f"<sup>{escape(mark)}</sup>"
        classes.append("marked")
    if classes:
        attributes += f' class="{" ".join(classes)}"'
    return f"<{tag}{attributes}>{content}</{tag}>"


def to_markdown(table: TableLayout) -> str:
    """Markdown has one header row and no spans, so lower headings follow it in bold."""
    rows = []
    for depth, headings in enumerate(table.header()):
        rows.append(row := [""] * len(table.headings))
        for text, start, _ in headings:
            row[start] = f"**{_markdown(text)}**" if depth and text.strip() else _markdown(text)
    rows += [[_markdown(text + mark) for text, mark in cells] for _, cells in table.body()]
    widths = [max(3, *map(_width, column)) for column in zip(*rows, strict=True)]
    columns = list(zip(widths, table.numeric, strict=True))
    rows.insert(1, [("-" * (w - 1) + ":") if right else "-" * w for w, right in columns])
    lines = [
        "| " + " | ".join(_pad(text, *how) for text, how in zip(row, columns, strict=True)) + " |"
        for row in rows
    ]
    caption = [f"**{_markdown(table.caption)}**", ""] if table.caption else []
    note = ["", f"*Note.* {_markdown(table.note)}"] if table.notes else []
    return "\n".join([*caption, *lines, *note]) + "\n"


def to_text(table: TableLayout, most_characters: int) -> str:
    parts = [_text_part(part, most_characters) for part in table.parts(most_characters, _width)]
    return "\n\n".join(parts)


def _text_part(table: TableLayout, most_characters: int) -> str:
    mark_widths, widths = table.mark_widths(), table.widths(_width)
    rows = [
        [text + mark.ljust(width) for (text, mark), width in zip(cells, mark_widths, strict=True)]
        for _, cells in table.body()
    ]
    header, gap = table.header(), " " * COLUMN_GAP

    def line(row: list[str]) -> str:
        return gap.join(map(_pad, row, widths, table.numeric))

    rule = "─" * spanned(widths)
    lines = [rule]
    for headings in header[:-1]:
        spans = [(text, spanned(widths[start : start + width])) for text, start, width in headings]
        lines.append(gap.join(text.center(size + len(text) - _width(text)) for text, size in spans))
        lines.append(gap.join(("─" if text else " ") * size for text, size in spans))
    lines += [line([heading.text for heading in header[-1]]), rule, *map(line, rows), rule]
    prose = min(max(len(rule), 60), most_characters)
    note = textwrap.wrap(f"Note. {table.note}", prose) if table.notes else []
    return "\n".join(map(str.rstrip, [*textwrap.wrap(table.caption, prose), *lines, *note]))


# An underscore inside a word, or a bracket that opens no link, is plain text as it stands.
_MARKDOWN_SPECIAL = re.compile(r"[\\`*|<>$~&]|(?<![^\W_])_|_(?![^\W_])|\](?=[(\[])")


def escape_markdown(text: str) -> str:
    return _MARKDOWN_SPECIAL.sub(r"\\\g<0>", text)


def _markdown(text: str) -> str:
    return escape_markdown(text.strip())


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    wide = sum(unicodedata.east_asian_width(character) in "WF" for character in text)
    return len(text) + wide - sum(unicodedata.combining(character) > 0 for character in text)


def _pad(text: str, width: int, right: bool) -> str:
    padding = " " * (width - _width(text))
    return padding + text if right else text + padding
