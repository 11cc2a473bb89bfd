"""Whether two files of results say the same, however they were saved."""

import csv
import io
import math
import re
from collections.abc import Iterator
from decimal import Decimal
from itertools import zip_longest
from pathlib import Path

import numpy as np

from simstudy.engine.reuse.comparing import differences
from simstudy.summary.netcdf import read_netcdf

COMPARABLE = (".nc", ".csv", ".md", ".tex", ".docx")
_NUMBER = re.compile(r"-?\d*\.?\d+(?:e[-+]?\d+)?")
_LONGEST_QUOTE = 100


def difference_between(theirs: Path, ours: Path, *, numbers_only: bool = False) -> str | None:
    """The first way in which a folder's file differs from the one that was made again.

    With `numbers_only`, the wording and the decimals may differ, and ours may have more.
    """
    try:
        if ours.suffix == ".nc":
            return _in_datasets(theirs, ours, numbers_only)
        first, second = _rows(theirs), _rows(ours)
    except Exception as error:  # Each format's library has errors of its own.
        return f"it cannot be read ({error})"
    if numbers_only and ours.suffix != ".csv":
        return _in_numbers(first, second)
    no_row: list[str] = []
    for number, (old, new) in enumerate(zip_longest(first, second, fillvalue=no_row), 1):
        for a, b in zip_longest(old, new, fillvalue="") if old != new else ():
            if a != b and not (ours.suffix == ".csv" and _are_close(a, b)):
                place = f"{'paragraph' if ours.suffix == '.docx' else 'line'} {number:,}"
                return f"{place} has {_quoted(a, b)}, not {_quoted(b, a)}"
    return None


def _rows(path: Path) -> list[list[str]]:
    if path.suffix == ".docx":
        return [[text] for text in _paragraphs(path)]
    text = path.read_text(encoding="utf-8-sig")
    if path.suffix == ".csv":
        return list(csv.reader(io.StringIO(text)))
    return [[line.rstrip()] for line in text.splitlines()]


def _paragraphs(path: Path) -> Iterator[str]:
    """Those in the cells of tables too."""
    import docx
    from docx.oxml.ns import qn

    for paragraph in docx.Document(str(path)).element.body.iter(qn("w:p")):
        yield "".join(piece.text or "" for piece in paragraph.iter(qn("w:t")))


def _in_numbers(first: list[list[str]], second: list[list[str]]) -> str | None:
    for old, new in zip_longest(_numbers(first), _numbers(second)):
        if old is None or new is None:
            return f"it has {'fewer' if old is None else 'more'} numbers than the store gives"
        if not _may_round_alike(old, new):
            return f"it has {old}, not {new}"
    return None


def _numbers(rows: list[list[str]]) -> list[Decimal]:
    texts = (text.replace("\u2212", "-").replace("$-$", "-") for row in rows for text in row)
    return [Decimal(number) for text in texts for number in _NUMBER.findall(text)]


def _may_round_alike(first: Decimal, second: Decimal) -> bool:
    """Whether one value could be printed as both, with their numbers of decimals."""
    units = (Decimal(10) ** int(each.as_tuple().exponent) for each in (first, second))
    return abs(first - second) < sum(units) / 2


def _are_close(first: str, second: str) -> bool:
    try:
        return math.isclose(float(first), float(second), rel_tol=1e-8, abs_tol=1e-11)
    except ValueError:
        return False


def _quoted(text: str, other: str) -> str:
    """A text, or the part of a long one where it departs from another."""
    start = next((k for k, (a, b) in enumerate(zip(text, other, strict=False)) if a != b), 0)
    start = max(0, start - _LONGEST_QUOTE // 2) if len(text) > _LONGEST_QUOTE else 0
    return repr(text[start : start + _LONGEST_QUOTE]) if text else "nothing"


def _in_datasets(theirs: Path, ours: Path, may_lack: bool) -> str | None:
    old, new = read_netcdf(theirs), read_netcdf(ours)
    if extra := old.variables.keys() - new.variables.keys():
        return f"the store gives no {min(map(str, extra))}"
    for name, made in new.variables.items():
        if name not in old.variables:
            if may_lack:
                continue
            return f"it lacks {name}"
        saved = old.variables[name]
        if (saved.dims, saved.shape) != (made.dims, made.shape):
            return f"{name} has another shape"
        a, b = saved.to_numpy().ravel(), made.to_numpy().ravel()
        are_numbers = a.dtype.kind == b.dtype.kind == "f"
        unequal = differences({"": a}, {"": b}).get("") if are_numbers and a.size else a != b
        if unequal is not None and np.any(unequal):
            at = int(np.argmax(unequal))
            return f"{name} has {a[at]}, not {b[at]}; {np.sum(unequal):,} value(s) differ"
    return None
