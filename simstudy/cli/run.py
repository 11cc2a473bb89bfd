"""`simstudy run`."""

from collections.abc import Sequence
from dataclasses import field, fields, make_dataclass
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from simstudy.errors import InputError, UnfinishedError
from simstudy.options import PLACE, Options

# The types of the options that are typed otherwise than they are given in Python.
_AS_TYPED = {
    "out": Path | None,
    "mcse": list[str] | None,
    "cluster": Path | None,
    "scheduler": str | None,
    "timeout": str | None,
    "max_time": str | None,
    "methods": Annotated[list[str] | None, Parameter(consume_multiple=True)],
    "redo": str | None,
}


def make_flags(without: Sequence[str] = ()) -> Any:
    """A dataclass with a flag for each of the `Options`, and with their documentation."""
    flags = []
    for option in fields(Options):
        if option.name not in ("client", *without):
            group = Parameter(group=option.metadata.get("group", "Parameters"))
            kind: Any = Annotated[_AS_TYPED.get(option.name, option.type), group]
            flags.append((option.name, kind, field(default=option.default, repr=option.repr)))
    made = make_dataclass("Flags", flags, frozen=True, kw_only=True)
    made.__doc__, made.__module__ = Options.__doc__, __name__
    return Parameter(name="*")(made)


Flags = make_flags()
_NO_FLAGS = Flags()


def run(
    file: str,
    /,
    *,
    flags: Flags = _NO_FLAGS,  # type: ignore[valid-type]
    dry_run: Annotated[bool, Parameter(group=PLACE["group"])] = False,
) -> None:
    """Run a study, or whatever of it is still missing.

    Parameters
    ----------
    file
        A .toml, a .py that defines `study`, a .R script for SimDesign, or a bundled name such as
        consistency or subscores.
    dry_run
        Print the job script of the cluster's profile, and stop.
    """
    from simstudy.loading import load, workers_starting
    from simstudy.notifying import notifying

    options: dict[str, Any] = vars(flags) | {"mcse": _targets(vars(flags)["mcse"] or [])}
    if dry_run:
        _print_job_script(options["cluster"], options["out"] or load(file).out)
        return
    with notifying(options.pop("notify"), file), workers_starting(options["workers"] is None):
        typed_in, study = Path.cwd(), load(file)
        if Path.cwd() != typed_in:  # The file called os.chdir.
            typed = {name: typed_in / options[name] for name in ("out", "cluster") if options[name]}
            options |= {"out": study.out.absolute()} | typed
        results = study.run(**options)
    from simstudy.running import is_done  # Late, so that the workers are started first.

    if options["shard"] is None and not is_done(results, options["methods"]):
        raise UnfinishedError


def _print_job_script(cluster: Path | None, out: Path) -> None:
    from simstudy.engine.pools.profile import Profile

    if cluster is None:
        raise InputError("--dry-run prints a cluster's job script. Add --cluster PROFILE.")
    print(Profile.read(cluster, out).example_script())


def _targets(given: list[str]) -> dict[str, float]:
    pairs = [each.partition("=") for text in given for each in text.split(",")]
    try:
        return {name.strip(): float(target) for name, _, target in pairs}
    except ValueError:
        raise InputError(f"--mcse {' '.join(given)}: write it like type_1_error=0.002.") from None
