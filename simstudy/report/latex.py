"""Tables as LaTeX. They need the packages booktabs and longtable."""

import re
import unicodedata

from simstudy.report.layout import Layout

_ROWS_ON_A_PAGE = 32
# Characters that fit across a 6.5-inch text block, from a 12-point base size.
_SIZES = {"": 76, r"\small": 84, r"\footnotesize": 92, r"\scriptsize": 110}
_LONGEST_UNWRAPPED = 40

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


def to_latex(table: Layout, label: str = "") -> str:
    parts = table.parts(max(_SIZES.values()))
    size = next(
        (size for size, fits in _SIZES.items() if max(map(_width, parts)) <= fits), r"\scriptsize"
    )
    lines = [r"% Needs \usepackage{booktabs,longtable}"]
    for part in parts:
        caption = rf"\caption{{{escape(part.caption)}}}" if part.caption else ""
        if caption and label:
            caption += rf"\label{{tab:{re.sub(r'[^A-Za-z0-9_.-]+', '-', label)}}}"
        long = len(part.rows) > _ROWS_ON_A_PAGE or len(parts) > 1
        setup = size + r"\setlength{\tabcolsep}{4pt}" * bool(size)
        lines += (_long if long else _floating)(part, caption, setup)
        if part is not parts[-1]:  # every longtable takes a number, captioned or not
            lines.append(r"\addtocounter{table}{-1}")
    return "\n".join(line for line in lines if line) + "\n"


def escape(text: str) -> str:
    escaped = re.sub("-(?=-)", "-\0", text).translate(_ESCAPES).replace("\0", "{}")
    # After the \\ or the rule that ends a row, these would be read as its arguments.
    return "{}" + escaped if escaped.lstrip().startswith(("[", "*", "(")) else escaped


def _floating(table: Layout, caption: str, setup: str) -> list[str]:
    return [
        r"\begin{table}[htbp]",
        r"\centering",
        caption + r"\smallskip" * bool(caption),
        setup,
        rf"\sbox0{{\begin{{tabular}}{{{_columns(table)}}}",
        *_header(table),
        *_body(table),
        r"\bottomrule",
        r"\end{tabular}}\usebox0",
        _note(table, r"\ifdim\wd0<.6\linewidth .6\linewidth\else\wd0\fi"),
        r"\end{table}",
    ]


def _long(table: Layout, caption: str, setup: str) -> list[str]:
    header = _header(table)
    return [
        rf"\begingroup{setup}",
        rf"\begin{{longtable}}{{{_columns(table)}}}",
        caption + r"\\" * bool(caption),
        *header,
        r"\endfirsthead",
        rf"\multicolumn{{{len(table.headings)}}}{{l}}{{\emph{{Continued}}}}\\",
        *header,
        r"\endhead",
        r"\bottomrule",
        r"\endfoot",
        *_body(table),
        r"\end{longtable}",
        r"\vspace{-\LTpost}\centering" * bool(table.notes),
        _note(table, r".8\linewidth"),
        r"\par\endgroup",
    ]


def _note(table: Layout, width: str) -> str:
    text = rf"\footnotesize\raggedright\emph{{Note.}} {escape(table.note)}"
    return rf"\par\smallskip\parbox{{{width}}}{{{text}}}" if table.notes else ""


def _width(table: Layout) -> int:
    wrapped = [width - _LONGEST_UNWRAPPED for width in table.widths() if width > _LONGEST_UNWRAPPED]
    return table.width() - sum(wrapped)


def _columns(table: Layout) -> str:
    wrapped = f"p{{{_LONGEST_UNWRAPPED * 0.45:g}em}}"
    return "".join(
        wrapped if width > _LONGEST_UNWRAPPED else "r" if numeric else "l"
        for numeric, width in zip(table.numeric, table.widths(), strict=True)
    )


def _header(table: Layout) -> list[str]:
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


def _body(table: Layout) -> list[str]:
    lines = []
    for opens_group, cells in table.body(typeset=True):
        texts = [
            escape(text) + (rf"\rlap{{\textsuperscript{{{escape(mark)}}}}}" if mark else "")
            for text, mark in cells
        ]
        lines += [r"\addlinespace" * opens_group, " & ".join(texts) + r" \\"]
    return lines
