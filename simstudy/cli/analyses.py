"""What `fit`, `consistency` and `subscores` share, besides the flags in `reading`."""

import inspect
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

from simstudy.errors import InputError

_Analyse = TypeVar("_Analyse", bound=Callable[..., Any])


def for_command(analyse: _Analyse) -> _Analyse:
    """An analysis whose errors name no Python keywords, and that warns only in its summary."""
    from simstudy.irt.calibration import ConvergenceWarning

    warnings.simplefilter("ignore", ConvergenceWarning)
    return cast(_Analyse, inspect.unwrap(analyse))


def numbers(option: str, texts: list[str] | None) -> list[float] | None:
    if texts is None:
        return None
    try:
        return [float(part) for text in texts for part in text.split(",")]
    except ValueError:
        raise InputError(
            f"{option} takes numbers, not {' '.join(texts)}. A file goes before the options."
        ) from None


def show(result: object, out: Path) -> None:
    print(f"{result}\n\nThe report is {out / 'report.html'}, with the tables beside it.")
