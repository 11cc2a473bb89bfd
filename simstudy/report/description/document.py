"""The draft as Markdown, LaTeX, Word and HTML."""

import html
import re
import textwrap
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

from simstudy.atomic import replacing
from simstudy.errors import InputError
from simstudy.report.description.drafts import check_not_edited
from simstudy.report.description.text import Block, Part, Style
from simstudy.report.tables import latex
from simstudy.report.tables.markup import escape_markdown
from simstudy.report.tables.model import Table

SUFFIXES = (".md", ".docx", ".tex", ".html")
_MARKDOWN = {"title": "# ", "heading": "## ", "paragraph": ""}
_LATEX = {
    "title": r"\section*{{{}}}",
    "heading": r"\subsection*{{{}}}",
    "paragraph": "{}",
}
_HTML = {"title": "h1", "heading": "h2", "paragraph": "p"}
_HTML_SPANS = {"plain": "{}", "name": "<code>{}</code>", "gap": "<mark>{}</mark>"}
_DEEPEST_IN_WORD = 3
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
        return _markdown(self._parts) + "\n"

    def to_latex(self) -> str:
        """A whole document."""
        body = unicodedata.normalize("NFC", _latex(self._parts))
        foreign = sorted(each for each in set(body) if not each.isascii())
        stand_ins = "".join(_STAND_IN.format(each, ord(each)) + "\n" for each in foreign)
        return f"{_PREAMBLE}{stand_ins}\\begin{{document}}\n\n{body}\n\n\\end{{document}}\n"

    def to_html(self) -> str:
        return _html(self._parts) + "\n"

    def __repr__(self) -> str:
        return self.to_markdown()

    def __contains__(self, text: str) -> bool:
        return text in self.to_markdown()

    def _repr_html_(self) -> str:
        return self.to_html()

    def _write_word(self, path: Path) -> None:
        from simstudy.report.tables import word

        document = word.new_document("Simulation study")
        for part in self._parts:
            if isinstance(part, Table):
                word.add_table(document, part.layout, word.PORTRAIT)
            elif part.kind in ("title", "heading"):
                word.add_heading(document, part.text, level=1 if part.kind == "title" else 2)
            else:
                _add_to_word(document, part, depth=0)
        word.save_undated(document, path)


def _runs(parts: Sequence[Part]) -> Iterator[Table | Block | list[Block]]:
    """Each part, but the items of one list together."""

    def kind_of_list(part: Part) -> str | None:
        if isinstance(part, Table) or part.kind != "item":
            return None
        return "numbered" if part.number else "bulleted"

    for kind, run in groupby(parts, kind_of_list):
        if kind:
            yield [part for part in run if isinstance(part, Block)]
            continue
        for part in run:
            yield part
            if isinstance(part, Block):
                yield from _runs(part.following)


def _markdown(parts: Sequence[Part]) -> str:
    def line(block: Block) -> str:
        text = "".join(_markdown_span(*span) for span in block.spans())
        # At the start of a line, these would begin a heading, a list or a rule.
        return re.sub(r"^(\d+(?=[.)] )|(?=[-+#=]))", r"\1\\", text)

    def entry(block: Block) -> str:
        marker = f"{block.number or '-'} "
        inside = textwrap.indent(_markdown(block.following), " " * len(marker))
        return f"{marker}{line(block)}\n\n{inside}".rstrip()

    texts = []
    for run in _runs(parts):
        if isinstance(run, Table):
            texts.append(run.to_markdown().strip())
        elif isinstance(run, list):
            is_spaced = any(block.following for block in run)
            texts.append(("\n\n" if is_spaced else "\n").join(map(entry, run)))
        elif run.text:
            texts.append(_MARKDOWN[run.kind] + line(run))
    return "\n\n".join(texts)


def _markdown_span(style: Style, text: str) -> str:
    if style == "name":
        fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
        return f"`{text}`" if fence == "`" else f"{fence} {text} {fence}"
    escaped = escape_markdown(text).replace(r"\& ", "& ")  # Before a space, it begins no entity.
    return f"**{escaped}**" if style == "gap" else escaped


def _latex(parts: Sequence[Part]) -> str:
    def line(block: Block) -> str:
        return "".join(_latex_span(*span) for span in block.spans())

    def entry(block: Block) -> str:
        label = f"[{block.number}]" if block.number else ""
        return f"\\item{label} {line(block)}\n\n{_latex(block.following)}".rstrip()

    texts = []
    for run in _runs(parts):
        if isinstance(run, Table):
            texts.append(run.to_latex().strip())
        elif isinstance(run, list):
            texts.append("\n".join([r"\begin{itemize}", *map(entry, run), r"\end{itemize}"]))
        elif run.text:
            texts.append(_LATEX[run.kind].format(line(run)))
    return "\n\n".join(texts)


def _latex_span(style: Style, text: str) -> str:
    if style == "plain":
        return latex.escape(re.sub(r'(?<![^\s(\[])"(?=\S)([^"]*)"', r"“\1”", text))
    return rf"\{'texttt' if style == 'name' else 'textbf'}{{{latex.escape(text)}}}"


def _html(parts: Sequence[Part]) -> str:
    def line(block: Block) -> str:
        return "".join(
            _HTML_SPANS[style].format(html.escape(text)) for style, text in block.spans()
        )

    def entry(block: Block) -> str:
        number = f' value="{block.number[:-1]}"' if block.number else ""
        return f"<li{number}>{line(block)}{_html(block.following)}</li>"

    texts = []
    for run in _runs(parts):
        if isinstance(run, Table):
            texts.append(run.to_html().strip())
        elif isinstance(run, list):
            tag = "ol" if run[0].number else "ul"
            texts.append("\n".join([f"<{tag}>", *map(entry, run), f"</{tag}>"]))
        elif run.text:
            texts.append(f"<{_HTML[run.kind]}>{line(run)}</{_HTML[run.kind]}>")
    return "\n\n".join(texts)


def _add_to_word(document: Any, block: Block, depth: int) -> None:
    """A paragraph or an item, inside that many lists."""
    from docx.enum.text import WD_COLOR_INDEX
    from docx.shared import Pt

    named = "List Continue"
    if block.kind == "item":
        # Word's own numbers would run on from one list to the next.
        named, depth = "List" if block.number else "List Bullet", depth + 1
    if depth > 1:
        named += f" {min(depth, _DEEPEST_IN_WORD)}"
    if block.text:
        paragraph = document.add_paragraph(
            block.number and f"{block.number}\t", named if depth else None
        )
        paragraph.paragraph_format.space_after = Pt(6)
        for style, text in block.spans():
            run = paragraph.add_run(text)
            if style == "name":
                run.italic = True
            elif style == "gap":
                run.font.highlight_color = WD_COLOR_INDEX.YELLOW
    for each in block.following:
        _add_to_word(document, each, depth)
