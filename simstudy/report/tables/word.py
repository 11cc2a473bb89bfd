"""Tables as Word documents, in APA style."""

import io
import zipfile
from pathlib import Path
from typing import Any
from xml.sax.saxutils import escape

import docx
from docx.enum.section import WD_ORIENT
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls
from docx.shared import Inches, Pt, RGBColor

from simstudy.report.tables.layout import (
    COLUMN_GAP,
    TableLayout,
    printed_width,
    spanned,
    with_minus,
)

_FONT, _POINTS = "Times New Roman", 10
# A digit's width in twentieths of a point, with room to spare for a font in place of Times.
_DIGIT = 122
PORTRAIT, _LANDSCAPE = 78, 108  # digits across the page


def write_word(table: TableLayout, path: Path) -> None:
    document = new_document(table.caption)
    if spanned(table.widths(printed_width)) > PORTRAIT:
        page = document.sections[0]
        page.orientation = WD_ORIENT.LANDSCAPE
        page.page_width, page.page_height = page.page_height, page.page_width
    add_table(document, table, _LANDSCAPE)
    save_undated(document, path)


def new_document(title: str) -> Any:
    document = docx.Document()
    normal: Any = document.styles["Normal"]
    normal.font.name, normal.font.size = _FONT, Pt(_POINTS)
    normal.paragraph_format.space_after, normal.paragraph_format.line_spacing = Pt(0), 1
    properties = document.core_properties
    properties.author, properties.comments, properties.title = "", "", title[:255]
    page = document.sections[0]
    page.left_margin = page.right_margin = Inches(1)
    return document


def add_heading(document: Any, text: str, level: int) -> None:
    """In Word's own style, so that it shows in the outline, but in black and in the text's font."""
    font = document.add_heading(level=level).add_run(text).font
    font.name, font.size, font.color.rgb = _FONT, Pt(_POINTS + 3 - level), RGBColor(0, 0, 0)


def add_table(document: Any, table: TableLayout, digits_across: int) -> None:
    for part in table.parts(digits_across, printed_width):
        caption = document.add_paragraph()
        caption.add_run(part.caption).italic = True
        caption.paragraph_format.keep_with_next = True
        caption.paragraph_format.space_after = Pt(6)
        # One piece of XML, since python-docx's cell by cell access takes quadratic time.
        caption._p.addnext(parse_xml(_table(part)))
    note = document.add_paragraph()
    note.paragraph_format.space_before = Pt(6)
    if table.notes:
        note.add_run("Note. ").italic = True
        note.add_run(with_minus(table.note))


def save_undated(document: Any, path: Path) -> None:
    document.save(saved := io.BytesIO())
    with zipfile.ZipFile(saved) as dated, zipfile.ZipFile(path, "w") as undated:
        for name in dated.namelist():
            undated.writestr(zipfile.ZipInfo(name), dated.read(name), zipfile.ZIP_DEFLATED)


def _table(table: TableLayout) -> str:
    widths = [_DIGIT * (width + COLUMN_GAP) for width in table.widths(printed_width)]
    header = table.header()
    rows = []
    for headings in header:
        cells = [
            _cell(
                text,
                "center" if headings is not header[-1] or table.numeric[start] else "left",
                widths[start : start + width],
                rule="cell" if headings is header[-1] else "text" if text else "",
            )
            for text, start, width in headings
        ]
        rows.append(f"<w:tr><w:trPr><w:tblHeader/></w:trPr>{''.join(cells)}</w:tr>")
    for opens_group, row in table.body(typeset=True):
        cells = [
            _cell(text, "right" if numeric else "left", [width], mark=mark, spaced=opens_group)
            for (text, mark), numeric, width in zip(row, table.numeric, widths, strict=True)
        ]
        rows.append(f"<w:tr><w:trPr><w:cantSplit/></w:trPr>{''.join(cells)}</w:tr>")
    grid = "".join(f'<w:gridCol w:w="{width}"/>' for width in widths)
    return (
        f'<w:tbl {nsdecls("w")}><w:tblPr><w:tblW w:w="0" w:type="auto"/>'
        f"<w:tblBorders>{_rule('top', 8)}{_rule('bottom', 8)}</w:tblBorders>"
        '<w:tblCellMar><w:left w:w="80" w:type="dxa"/><w:right w:w="80" w:type="dxa"/>'
        "</w:tblCellMar></w:tblPr>"
        f"<w:tblGrid>{grid}</w:tblGrid>{''.join(rows)}</w:tbl>"
    )


def _cell(
    text: str,
    alignment: str,
    widths: list[int],
    *,
    mark: str = "",
    rule: str = "",
    spaced: bool = False,
) -> str:
    span = f'<w:gridSpan w:val="{len(widths)}"/>' if len(widths) > 1 else ""
    # A rule under the text stops short of the cell's edges, which keeps spanning headings apart.
    border = f"<w:tcBorders>{_rule('bottom', 4)}</w:tcBorders>" if rule == "cell" else ""
    underline = f"<w:pBdr>{_rule('bottom', 4)}</w:pBdr>" if rule == "text" else ""
    vertical = '<w:vAlign w:val="bottom"/>' if rule else ""
    superscript = '<w:rPr><w:vertAlign w:val="superscript"/></w:rPr>'
    raised = f"<w:r>{superscript}<w:t>{escape(mark)}</w:t></w:r>" if mark else ""
    return (
        f'<w:tc><w:tcPr><w:tcW w:w="{sum(widths)}" w:type="dxa"/>{span}{border}'
        f"{vertical}</w:tcPr><w:p><w:pPr>{underline}"
        f'<w:spacing w:before="{120 if spaced else 20}" w:after="20"/><w:jc w:val="{alignment}"/>'
        f'</w:pPr><w:r><w:t xml:space="preserve">{escape(text)}</w:t></w:r>{raised}'
        "</w:p></w:tc>"
    )


def _rule(side: str, eighths_of_a_point: int) -> str:
    return f'<w:{side} w:val="single" w:sz="{eighths_of_a_point}" w:color="000000"/>'
