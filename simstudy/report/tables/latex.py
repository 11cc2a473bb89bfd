"""Tables as LaTeX. They need the packages booktabs and longtable."""

import re
import unicodedata

from simstudy.report.tables.layout import (
    LONGEST_LINE,
    TableLayout,
    printed_width,
    spanned,
    with_minus,
)

_ROWS_ON_A_PAGE = 32
# Digits that fit across a 6.5-inch text block, from a 12-point base size.
_SIZES = {"": 78, r"\small": 85, r"\footnotesize": 93, r"\scriptsize": 110}
_FITS_ANY_PAGE = 60
# On a narrower page, a document that loads graphicx scales the table to fit.
_SHRINK = (
    r"\ifdim\wd0>\linewidth\ifdefined\resizebox"
    r"\sbox0{\resizebox{\linewidth}{!}{\usebox0}}\fi\fi"
)

_MATH = {
    **{"≤": r"\leq", "≥": r"\geq", "≠": r"\neq", "≈": r"\approx", "±": r"\pm", "×": r"\times"},
    **{"·": r"\cdot", "∞": r"\infty", "√": r"\surd", "∑": r"\sum"},
    **{"<": "<", ">": ">", "|": "|", "\N{MINUS SIGN}": "-", "→": r"\rightarrow", "✓": r"\surd"},
    **{digit: f"^{value}" for value, digit in enumerate("⁰¹²³⁴⁵⁶⁷⁸⁹")},
    **{digit: f"_{value}" for value, digit in enumerate("₀₁₂₃₄₅₆₇₈₉")},
    **{
        letter: "\\" + spell(unicodedata.name(letter).split()[-1].replace("LAMDA", "LAMBDA"))
        for letters, spell in [("αβγδεζηθικλμνξπρστυφχψω", str.lower), ("ΓΔΘΛΞΠΣΦΨΩ", str.title)]
        for letter in letters
    },
}
_ESCAPES = str.maketrans(
    {character: f"${command}$" for character, command in _MATH.items()}
    | {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"†": r"\dag{}", "‡": r"\ddag{}", "§": r"\S{}", "¶": r"\P{}", "`": r"\`{}", '"': "''"}
    | {"—": "---", "\N{EN DASH}": "--", "\N{NO-BREAK SPACE}": "~"}
)


def to_latex(table: TableLayout, label: str = "") -> str:
    parts = table.parts(max(_SIZES.values()), printed_width)
    widest = max(map(_width, parts))
    size = next((size for size, fits in _SIZES.items() if widest <= fits), r"\scriptsize")
    lines = [r"% Needs \usepackage{booktabs,longtable}"]
    for part in parts:
        caption = rf"\caption{{{escape(part.caption)}}}" if part.caption else ""
        if caption and label:
            caption += rf"\label{{tab:{re.sub(r'[^A-Za-z0-9_.-]+', '-', label)}}}"
        long = len(part.rows) > _ROWS_ON_A_PAGE or len(parts) > 1
        setup = size + r"\setlength{\tabcolsep}{5pt}" if size else ""
        lines += (_long if long else _floating)(part, caption, setup)
        if part is not parts[-1]:  # every longtable takes a number, captioned or not
            lines.append(r"\addtocounter{table}{-1}")
    return "\n".join(line for line in lines if line) + "\n"


def escape(text: str) -> str:
    escaped = re.sub("-(?=-)", "-\0", text).translate(_ESCAPES).replace("\0", "{}")
    # After the \\ or the rule that ends a row, these would be read as its arguments.
    return "{}" + escaped if escaped.lstrip().startswith(("[", "*", "(")) else escaped


def _floating(table: TableLayout, caption: str, setup: str) -> list[str]:
    return [
        r"\begin{table}[htbp]",
        r"\centering",
        caption + r"\smallskip" if caption else "",
        setup,
        rf"\sbox0{{\begin{{tabular}}{{{_columns(table)}}}",
        *_header(table),
        *_body(table),
        r"\bottomrule",
        r"\end{tabular}}%",
        _SHRINK if _width(table) > _FITS_ANY_PAGE else "",
        r"\usebox0",
        _note(table, r"\ifdim\wd0<.6\linewidth .6\linewidth\else\wd0\fi"),
        r"\end{table}",
    ]


def _long(table: TableLayout, caption: str, setup: str) -> list[str]:
    header = _header(table)
    return [
        rf"\par\begingroup{setup}\setlength{{\LTcapwidth}}{{.9\linewidth}}",
        rf"\begin{{longtable}}{{{_columns(table)}}}",
        caption + r"\\" if caption else "",
        *header,
        r"\endfirsthead",
        rf"\multicolumn{{{len(table.headings)}}}{{l}}{{\emph{{Continued}}}}\\",
        *header,
        r"\endhead",
        r"\bottomrule",
        r"\endfoot",
        *_body(table),
        r"\end{longtable}",
        r"\nopagebreak\vspace{-\LTpost}\centering" if table.notes else "",
        _note(table, r".8\linewidth"),
        r"\par\bigskip\endgroup" if table.notes else r"\endgroup",
    ]


def _note(table: TableLayout, width: str) -> str:
    text = rf"\footnotesize\raggedright\emph{{Note.}} {escape(with_minus(table.note))}"
    return rf"\par\smallskip\parbox{{{width}}}{{{text}}}" if table.notes else ""


def _width(table: TableLayout) -> int:
    return spanned(table.widths(printed_width))


def _columns(table: TableLayout) -> str:
    return "".join(
        "r" if numeric else "l" if width < LONGEST_LINE else f"p{{{LONGEST_LINE / 2:g}em}}"
        for numeric, width in zip(table.numeric, table.widths(printed_width), strict=True)
    )


def _header(table: TableLayout) -> list[str]:
    lines = [r"\toprule"]
    *spanners, bottom = table.header()
    for row in spanners:
        cells = [rf"\multicolumn{{{width}}}{{c}}{{{escape(text)}}}" for text, _, width in row]
        rules = [
            rf"\cmidrule(lr){{{start + 1}-{start + width}}}" for text, start, width in row if text
        ]
        lines += [" & ".join(cells) + r" \\", " ".join(rules)]
    cells = [
        rf"\multicolumn{{1}}{{c}}{{{escape(text)}}}" if table.numeric[column] else escape(text)
        for text, column, _ in bottom
    ]
    return [*lines, " & ".join(cells) + r" \\", r"\midrule"]


def _body(table: TableLayout) -> list[str]:
    lines = []
    for opens_group, cells in table.body(typeset=True):
        texts = [
            escape(text) + (rf"\rlap{{\textsuperscript{{{escape(mark)}}}}}" if mark else "")
            for text, mark in cells
        ]
        lines += [r"\addlinespace" if opens_group else "", " & ".join(texts) + r" \\"]
    return lines
