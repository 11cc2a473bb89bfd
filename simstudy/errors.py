"""The errors that users are meant to read."""

import difflib
import math
import sysconfig
import traceback
from collections.abc import Iterable
from numbers import Integral, Real
from pathlib import Path
from typing import Any


class InputError(ValueError):
    """A mistake in what the user gave. The message names the place, the cause and the remedy."""


class UnfinishedError(RuntimeError):
    """A run stopped before its end. What it had finished is stored."""


def whole_number(name: str, value: Any, least: int, most: int) -> int:
    whole = isinstance(value, Integral) or (isinstance(value, float) and value.is_integer())
    if isinstance(value, bool) or not whole or not least <= value <= most:
        raise InputError(f"{name} must be a whole number from {least} to {most:,}, not {value!r}.")
    return int(value)


def real_number(name: str, value: Any, above: float = -math.inf, below: float = math.inf) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not above < float(value) < below:
        limits = {"above": above, "below": below}
        within = " and".join(f" {word} {at:g}" for word, at in limits.items() if math.isfinite(at))
        raise InputError(f"{name} must be a number{within}, not {value!r}.")
    return float(value)


def located(error: BaseException) -> str:
    """An exception in one line, with the last place in the user's own code that it passed."""
    frames = traceback.extract_tb(error.__traceback__)
    foreign = (str(Path(__file__).parent), sysconfig.get_path("stdlib"), "<frozen")
    own = [
        f for f in frames if not f.filename.startswith(foreign) and "-packages" not in f.filename
    ]
    place = f"{Path(own[-1].filename).name}, line {own[-1].lineno}: " if own else ""
    return f"{place}{'' if isinstance(error, InputError) else f'{type(error).__name__}: '}{error}"


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that points from a mistyped name to the nearest known one, or lists them."""
    names = [str(each) for each in known]
    if nearest := difflib.get_close_matches(name, names, n=1):
        return f'Did you mean "{nearest[0]}"?'
    if not names:
        return "There are none."
    return f"Choose from: {', '.join(names[:20])}{', ...' if len(names) > 20 else ''}."
