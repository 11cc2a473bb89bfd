"""`simstudy new`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter


def new(name: Path, /, *, source: Annotated[str, Parameter(name="--from")] = "ttest") -> None:
    """Write a small working study to edit: NAME.py and NAME.toml.

    Parameters
    ----------
    name
        The new files' name, without a suffix.
    source
        The bundled study to copy: ttest, power, intervals, consistency, subscores or another.
    """
    from simstudy.studies.scaffold import copy_study

    code, conditions = copy_study(source, name)
    print(f"Wrote {code} and {conditions}. Try: simstudy run {conditions}")
