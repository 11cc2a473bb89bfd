"""What `fit`, `consistency` and `subscores` share, besides the flags in `reading`."""

import inspect
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

_Analyse = TypeVar("_Analyse", bound=Callable[..., Any])


def for_command(analyse: _Analyse) -> _Analyse:
    """An analysis whose errors name no Python keywords, and that warns only in its summary."""
    from simstudy.irt.calibration import ConvergenceWarning

    warnings.simplefilter("ignore", ConvergenceWarning)
    return cast(_Analyse, inspect.unwrap(analyse))


def show(result: object, out: Path) -> None:
    print(f"{result}\n\nThe report is {out / 'report.html'}, with the tables beside it.")
