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
from docx.shared import Inches, Pt

from simstudy.report.layout import COLUMN_GAP, Layout

_POINTS = 10
_CHARACTER = 100  # the width of a digit at that size, in twentieths of a point
_PORTRAIT, _LANDSCAPE = 88, 124  # characters across the page


def write_word(table: Layout, path: Path) -> None:
    document = docx.Document()
    normal: Any = document.styles["Normal"]
    normal.font.name, normal.font.size = "Times New Roman", Pt(_POINTS)
    normal.paragraph_format.space_after, normal.paragraph_format.line_spacing = Pt(0), 1
    properties = document.core_properties
    properties.author, properties.comments, properties.title = "", "", table.caption[:255]
    page = document.sections[0]
    page.left_margin = page.right_margin = Inches(1)
    if table.width() > _PORTRAIT:
        page.orientation = WD_ORIENT.LANDSCAPE
        page.page_width, page.page_height = page.page_height, page.page_width

    for part in table.parts(_LANDSCAPE):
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
        note.add_run(table.note)

    document.save(saved := io.BytesIO())
    with zipfile.ZipFile(saved) as dated, zipfile.ZipFile(path, "w") as undated:
        for name in dated.namelist():
            undated.writestr(zipfile.ZipInfo(name), dated.read(name), zipfile.ZIP_DEFLATED)


def _table(table: Layout) -> str:
    widths = [_CHARACTER * (min(width, 45) + COLUMN_GAP + 1) for width in table.widths()]
    header = table.header()
    rows = []
    for headings in header:
        cells = [
            _cell(
                text,
                "center" if headings is not header[-1] or table.numeric[start] else "left",
                widths[start : start + width],
                underlined=bool(text) or headings is header[-1],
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
        f"<w:tblBorders>{_rule('top', 8)}{_rule('bottom', 8)}</w:tblBorders></w:tblPr>"
        f"<w:tblGrid>{grid}</w:tblGrid>{''.join(rows)}</w:tbl>"
    )


def _cell(
    text: str,
    alignment: str,
    widths: list[int],
    *,
    mark: str = "",
    underlined: bool = False,
    spaced: bool = False,
) -> str:
    span = f'<w:gridSpan w:val="{len(widths)}"/>' * (len(widths) > 1)
    border = f"<w:tcBorders>{_rule('bottom', 4)}</w:tcBorders>" * underlined
    raised = (
        f'<w:r><w:rPr><w:vertAlign w:val="superscript"/></w:rPr><w:t>{escape(mark)}</w:t></w:r>'
    )
    return (
        f'<w:tc><w:tcPr><w:tcW w:w="{sum(widths)}" w:type="dxa"/>{span}{border}'
        '<w:vAlign w:val="bottom"/></w:tcPr><w:p><w:pPr>'
        f'<w:spacing w:before="{120 if spaced else 20}" w:after="20"/><w:jc w:val="{alignment}"/>'
        f'</w:pPr><w:r><w:t xml:space="preserve">{escape(text)}</w:t></w:r>{raised * bool(mark)}'
        "</w:p></w:tc>"
    )


def _rule(side: str, eighths_of_a_point: int) -> str:
    return f'<w:{side} w:val="single" w:sz="{eighths_of_a_point}" w:color="000000"/>'
