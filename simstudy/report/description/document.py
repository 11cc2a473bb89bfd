"""The draft as Markdown, LaTeX, Word and HTML."""

import html
import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

from simstudy.atomic import replacing
from simstudy.errors import InputError
from simstudy.report.description.drafts import check_not_edited
from simstudy.report.description.text import Block, Part, Style
from simstudy.report.tables import latex
from simstudy.report.tables.markup import escape_markdown
from simstudy.report.tables.model import Table

SUFFIXES = (".md", ".docx", ".tex", ".html")
_MARKDOWN = {"title": "# {}", "heading": "## {}", "paragraph": "{}", "item": "- {}"}
_LATEX = {
    "title": r"\section*{{{}}}",
    "heading": r"\subsection*{{{}}}",
    "paragraph": "{}",
    "item": r"\item {}",
}
_HTML = {"title": "h1", "heading": "h2", "paragraph": "p", "item": "li"}
_PREAMBLE = r"""\documentclass{article}
\usepackage[T1]{fontenc}
\IfFileExists{lmodern.sty}{\usepackage{lmodern}}{}
\usepackage{booktabs,longtable,graphicx}
\setlength{\emergencystretch}{4em}
"""
# pdfLaTeX stops at a character that it does not know. It gets to print the character's number.
_STAND_IN = (
    r"\ifdefined\DeclareUnicodeCharacter\ifcsname u8:\detokenize{{{0}}}\endcsname"
    r"\else\DeclareUnicodeCharacter{{{1:04X}}}{{[U+{1:04X}]}}\fi\fi"
)


@dataclass(frozen=True, eq=False, repr=False)
class Description:
    """A draft of a method section. Print it, show it in a notebook, or `save` it."""

    _parts: Sequence[Part]
    _folder: Path

    def save(self, path: Path | str) -> None:
        """Write .md, .docx, .tex or .html, by the suffix."""
        path = Path(path)
        if (suffix := path.suffix.lower()) not in SUFFIXES:
            raise InputError(f"{path}: the file must end in one of {', '.join(SUFFIXES)}.")
        check_not_edited(path, self._folder)
        with replacing(path) as partial:
            if suffix == ".docx":
                self._write_word(partial)
                return
            if suffix == ".html":
                text = f'<!doctype html>\n<meta charset="utf-8">\n{self.to_html()}'
            else:
                text = self.to_latex() if suffix == ".tex" else self.to_markdown()
            partial.write_text(text, encoding="utf-8", newline="\n")

    def to_markdown(self) -> str:
        def block(each: Block) -> str:
            text = "".join(_markdown_span(*span) for span in each.spans())
            # At the start of a line, these would begin a heading, a list or a rule.
            text = re.sub(r"^(\d+(?=[.)] )|(?=[-+#=]))", r"\1\\", text)
            return _MARKDOWN[each.kind].format(text)

        return self._joined(block, Table.to_markdown, "{}")

    def to_latex(self) -> str:
        """A whole document."""

        def block(each: Block) -> str:
            return _LATEX[each.kind].format("".join(_latex_span(*span) for span in each.spans()))

        body = self._joined(block, Table.to_latex, "\\begin{{itemize}}\n{}\n\\end{{itemize}}")
        body = unicodedata.normalize("NFC", body)
        foreign = sorted(each for each in set(body) if not each.isascii())
        stand_ins = "".join(_STAND_IN.format(each, ord(each)) + "\n" for each in foreign)
        return f"{_PREAMBLE}{stand_ins}\\begin{{document}}\n\n{body}\n\\end{{document}}\n"

    def to_html(self) -> str:
        def block(each: Block) -> str:
            forms = {"plain": "{}", "name": "<code>{}</code>", "gap": "<mark>{}</mark>"}
            text = "".join(forms[style].format(html.escape(text)) for style, text in each.spans())
            return f"<{_HTML[each.kind]}>{text}</{_HTML[each.kind]}>"

        return self._joined(block, Table.to_html, "<ul>\n{}\n</ul>")

    def __repr__(self) -> str:
        return self.to_markdown()

    def __contains__(self, text: str) -> bool:
        return text in self.to_markdown()

    def _repr_html_(self) -> str:
        return self.to_html()

    def _joined(
        self, block: Callable[[Block], str], table: Callable[[Table], str], list_form: str
    ) -> str:
        def texts() -> Iterator[str]:
            for is_list, parts in groupby(self._parts, _is_item):
                own = [block(p) if isinstance(p, Block) else table(p).strip() for p in parts]
                yield from [list_form.format("\n".join(own))] if is_list else own

        return "\n\n".join(texts()) + "\n"

    def _write_word(self, path: Path) -> None:
        from docx.enum.text import WD_COLOR_INDEX
        from docx.shared import Pt

        from simstudy.report.tables import word

        document = word.new_document("Simulation study")
        for part in self._parts:
            if isinstance(part, Table):
                word.add_table(document, part.layout, word.PORTRAIT)
                continue
            if part.kind in ("title", "heading"):
                word.add_heading(document, part.text, level=1 if part.kind == "title" else 2)
                continue
            paragraph = document.add_paragraph(style="List Bullet" if _is_item(part) else None)
            paragraph.paragraph_format.space_after = Pt(6)
            for style, text in part.spans():
                run = paragraph.add_run(text)
                if style == "name":
                    run.italic = True
                elif style == "gap":
                    run.font.highlight_color = WD_COLOR_INDEX.YELLOW
        word.save_undated(document, path)


def _is_item(part: Part) -> bool:
    return isinstance(part, Block) and part.kind == "item"


def _markdown_span(style: Style, text: str) -> str:
    if style == "name":
        fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
        return f"`{text}`" if fence == "`" else f"{fence} {text} {fence}"
    escaped = escape_markdown(text).replace(r"\& ", "& ")  # Before a space, it begins no entity.
    return f"**{escaped}**" if style == "gap" else escaped


def _latex_span(style: Style, text: str) -> str:
    if style == "plain":
        return latex.escape(re.sub(r'(?<![^\s(\[])"(?=\S)([^"]*)"', r"“\1”", text))
    return rf"\{'texttt' if style == 'name' else 'textbf'}{{{latex.escape(text)}}}"
