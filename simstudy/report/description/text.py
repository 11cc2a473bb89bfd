"""Sentences for every format. Control characters, which no user's text keeps, mark spans."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction
from typing import Literal, NamedTuple

from simstudy.design.about import LIST_MARKER
from simstudy.report.tables.layout import one_line
from simstudy.report.tables.model import Table
from simstudy.words import as_range, joined

Style = Literal["plain", "name", "gap"]

_NAME, _GAP, _END = "\x01", "\x02", "\x03"
_SPAN = re.compile(f"([{_NAME}{_GAP}])(.*?){_END}")
_NUMBER_WORDS = ("no", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
_MOST_LISTED = 30
_LONG_NUMBER = re.compile(r"(?<![\w.])\d+\.\d{9,}(e[-+]?\d+)?(?![\w.])")
_IN_BACKTICKS = re.compile(r"(?:(?<!\w)(?::[a-z]+)+:)?``?([^`]+)``?")  # After any Sphinx role.


class Block(NamedTuple):
    """A heading, a paragraph or an item of a list.

    Attributes
    ----------
    following
        The further paragraphs and lists of a docstring that it quotes. An item has them inside it.
    number
        An item's, such as "2.", if its list is numbered.
    """

    kind: Literal["title", "heading", "paragraph", "item"]
    text: str
    following: Sequence["Block"] = ()
    number: str = ""

    def spans(self) -> Iterator[tuple[Style, str]]:
        plain_text, *rest = _SPAN.split(self.text)
        yield "plain", plain_text
        for mark, marked, following in zip(rest[::3], rest[1::3], rest[2::3], strict=True):
            yield "name" if mark == _NAME else "gap", marked
            yield "plain", following


Part = Block | Table


def heading(text: str) -> Block:
    return Block("heading", text)


def paragraph(*sentences: str) -> Block:
    lines = " ".join(filter(None, sentences)).split("\n")
    return Block("paragraph", lines[0].strip(), _blocks(lines[1:]))


def item(*sentences: str) -> Block:
    return paragraph(*sentences)._replace(kind="item")


def _blocks(lines: list[str]) -> list[Block]:
    """A paragraph or an item for each line. An item holds those that are indented under it."""
    blocks = []
    while lines:
        line = lines.pop(0)
        if marker := LIST_MARKER.match(line):
            inner = []
            while lines and (below := LIST_MARKER.match(lines[0])) and below[1] > marker[1]:
                inner.append(lines.pop(0))
            number = marker[2] if marker[2][0].isdigit() else ""
            blocks.append(Block("item", line[marker.end() :], _blocks(inner), number))
        elif line.strip():
            blocks.append(Block("paragraph", line.strip()))
    return blocks


def plain(value: object) -> str:
    """A user's text, such as a label."""
    return one_line(str(value).encode(errors="replace").decode())


def name(text: object) -> str:
    """A name from the study's code."""
    return f"{_NAME}{plain(text)}{_END}"


def gap(request: str) -> str:
    """Something that only the author knows."""
    return f"{_GAP}[AUTHOR: {_SPAN.sub(lambda found: found[2], request)}]{_END}"


def printed(given: object) -> str:
    """A level or another value of a setting, with its long numbers as a paper would print them."""
    return _LONG_NUMBER.sub(lambda found: _short(float(found[0])), plain(given))


def _short(number: float) -> str:
    """As it was typed, as a fraction such as 2/3, or else to six digits."""
    if math.isclose(float(typed := f"{number:.10g}"), number, rel_tol=1e-14):
        return typed
    fraction = Fraction(number).limit_denominator(1000)
    if fraction.numerator and fraction.denominator > 1 and abs(fraction - number) < 1e-11:
        return str(fraction)
    return f"{number:#.6g}"


def quoted(docstring: str) -> str:
    """The author's own words, with a full stop. What they put in backticks is a name.

    `paragraph` and `item` make a block of each line, so a list gets lines of its own.
    """
    lines = [
        _IN_BACKTICKS.sub(lambda found: name(found[1]), plain(line))
        for line in docstring.split("\n")
    ]
    if LIST_MARKER.match(lines[0]):
        lines.insert(0, "")
    if LIST_MARKER.match(lines[-1]):
        lines.append("")
    elif not lines[-1].rstrip("\"')").endswith((".", "!", "?")):
        lines[-1] += "."
    return "\n".join(lines)


def in_brief(levels: Iterable[str], joint: str = "and") -> str:
    """As `joined`, but of many levels only the first and the last, or their range."""
    if len(every := list(levels)) <= _MOST_LISTED:
        return joined(every, joint)
    return as_range(every) or f"{', '.join(every[:3])}, ..., {every[-1]} ({len(every):,} in all)"


def with_levels(setting: str, levels: Iterable[str], joint: str = "and") -> str:
    """As in "n = 10 and 20", or "n at 48 unevenly spaced values from 10 to 452"."""
    every = list(levels)
    is_range = len(every) > _MOST_LISTED and as_range(every)
    return f"{name(setting)} {'at' if is_range else '='} {in_brief(every, joint)}"


def names(texts: Iterable[object]) -> str:
    return joined(map(name, texts))


def counted(count: int, noun: str) -> str:
    number = _NUMBER_WORDS[count] if count < len(_NUMBER_WORDS) else f"{count:,}"
    return f"{number} {noun}" if count == 1 else f"{number} {noun}s"


def equation(setting: str, stored: str) -> str:
    """A setting with its value, from the JSON that a folder holds of it."""
    if re.fullmatch(r'"#[0-9a-f]+"', stored):  # A long value is stored only as a digest.
        return f"{name(setting)} = {gap('give the value')}"
    words = {"true": "True", "false": "False", "null": "None"}
    return f"{name(setting)} = {printed(words.get(stored, stored))}"
