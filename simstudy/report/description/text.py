"""Sentences for every format. Control characters, which no user's text keeps, mark spans."""

import re
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from simstudy.report.tables.layout import one_line
from simstudy.report.tables.model import Table
from simstudy.words import joined

Style = Literal["plain", "name", "gap"]

_NAME, _GAP, _END = "\x01", "\x02", "\x03"
_SPAN = re.compile(f"([{_NAME}{_GAP}])(.*?){_END}")
_NUMBER_WORDS = ("no", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
_MOST_LISTED = 30


class Block(NamedTuple):
    kind: Literal["title", "heading", "paragraph", "item"]
    text: str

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
    return Block("paragraph", " ".join(filter(None, sentences)))


def item(*sentences: str) -> Block:
    return Block("item", " ".join(filter(None, sentences)))


def plain(value: object) -> str:
    """A user's text, such as a label."""
    return one_line(str(value).encode(errors="replace").decode())


def name(text: object) -> str:
    """A name from the study's code."""
    return f"{_NAME}{plain(text)}{_END}"


def gap(request: str) -> str:
    """Something that only the author knows."""
    return f"{_GAP}[AUTHOR: {_SPAN.sub(lambda found: found[2], request)}]{_END}"


def quoted(docstring: str) -> str:
    """The author's own words, with a full stop. What they put in backticks is a name."""
    text = re.sub(r"``?([^`]+)``?", lambda found: name(found[1]), plain(docstring).strip())
    return text if text.rstrip("\"')").endswith((".", "!", "?")) else f"{text}."


def in_brief(levels: Iterable[str], joint: str = "and") -> str:
    """As `joined`, but of many levels only the first and the last."""
    if len(every := list(levels)) <= _MOST_LISTED:
        return joined(every, joint)
    return f"{', '.join(every[:3])}, ..., {every[-1]} ({len(every):,} in all)"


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
    return f"{name(setting)} = {plain(words.get(stored, stored))}"
