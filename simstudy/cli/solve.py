"""`simstudy solve`."""

from typing import Annotated

from cyclopts import Parameter

from simstudy.cli.run import make_flags
from simstudy.errors import InputError
from simstudy.options import NOT_FOR_SOLVING

Flags = make_flags(without=NOT_FOR_SOLVING)
_NO_FLAGS = Flags()


def solve(
    file: str,
    setting: str,
    /,
    *,
    between: Annotated[tuple[str, str], Parameter(allow_leading_hyphen=True)],
    target: str,
    tolerance: float = 0.02,
    multiple_of: int | None = None,
    flags: Flags = _NO_FLAGS,  # type: ignore[valid-type]
) -> None:
    """Find the value of a setting, such as n, at which a measure meets a target.

    Parameters
    ----------
    file
        A .toml, a .py that defines `study`, or a bundled name.
    setting
        A factor, a constant or a default. Its own levels are set aside.
    between
        The range to search. With two whole numbers, only whole numbers are tried.
    target
        A measure and its target, as in power=0.8.
    tolerance
        The half-width of the 95% interval, as a share of the answer.
    multiple_of
        Try only multiples of this, as for equal groups.
    """
    from simstudy.loading import load, workers_starting
    from simstudy.notifying import notifying

    measure, _, wanted = target.rpartition("=")
    if not measure.strip():
        raise InputError(f"--target {target}: write a measure and its value, as in power=0.8.")
    ends = [_number("--between", end) for end in between]
    options = dict(vars(flags))
    with notifying(options.pop("notify"), file), workers_starting(options["workers"] is None):
        load(file).solve(
            setting,
            between=ends,
            measure=measure.strip(),
            target=_number("--target", wanted),
            tolerance=tolerance,
            multiple_of=multiple_of,
            **options,
        )


def _number(flag: str, text: str) -> float:
    try:
        return int(text) if text.strip().lstrip("+-").isdecimal() else float(text)
    except ValueError:
        raise InputError(f'{flag}: "{text}" is no number. Write it like 1000 or 0.8.') from None
