"""Load a study from a conditions file, a Python file or a bundled name."""

import ast
import importlib
import importlib.util
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from importlib import resources
from pathlib import Path

from simstudy.engine.pools.children import discard_early, import_early
from simstudy.errors import InputError, located, suggest
from simstudy.scripts import Script
from simstudy.study import Study

_LIBRARIES = (
    "numba", "pandas", "scipy", "sklearn", "statsmodels", "simstudy.consistency", "simstudy.irt",
    "simstudy.subscores",
)  # fmt: skip
_starting_workers: ContextVar[bool] = ContextVar("starting_workers", default=False)


@contextmanager
def workers_starting(wanted: bool) -> Iterator[None]:
    """Within this, loading a study also has its libraries imported for the run's workers."""
    token = _starting_workers.set(wanted)
    try:
        yield
    finally:
        _starting_workers.reset(token)
        discard_early()


def bundled() -> dict[str, Path]:
    """The conditions files that ship with simstudy, by name."""
    folder = Path(str(resources.files("simstudy.conditions")))
    return {path.stem: path for path in sorted(folder.glob("*.toml"))}


def load(file: str | os.PathLike[str]) -> Study:
    """The study in a .toml, .py or SimDesign .R file, or a bundled one such as "consistency"."""
    return next(load_each(file))


def load_each(file: str | os.PathLike[str]) -> Iterator[Study]:
    """That study; and of a script that goes on, the study at each further call of `run`."""
    path = Path(file)
    if not path.is_file():
        if str(file) not in bundled():
            near = [str(each) for each in path.parent.glob("*") if each.suffix in (".toml", ".py")]
            raise InputError(
                f'There is no file "{file}". {suggest(str(file), [*near, *bundled()])}'
            )
        path = bundled()[str(file)]
    whole = path.absolute()  # Loading it may change the current folder.
    try:
        for study in _studies_in(path):
            study.file, study.out = whole, Path("results", path.stem)
            yield study
    except InputError as error:
        raise InputError(f"{file}: {error}") from error.__cause__


def _studies_in(path: Path) -> Iterable[Study]:
    match path.suffix.lower():
        case ".toml":
            return [_from_conditions(path)]
        case ".py":
            return _in_script(path)
        case ".r":
            return [_from_simdesign(path)]
    raise InputError("A study is a .toml or a .py file, or a SimDesign script in a .R file.")


def _from_conditions(path: Path) -> Study:
    from simstudy.design.conditions_file import read_conditions

    file = read_conditions(path)
    if file.study.endswith(".py"):
        if not (source := path.parent / file.study).is_file():
            raise InputError(f'study = "{file.study}", but there is no such file beside this one.')
        study = next(_in_script(source))
    else:
        with _importing(path.parent):
            spec = importlib.util.find_spec(file.study)
            if spec is not None and spec.origin is not None:
                _announce(Path(spec.origin))
            study = _as_study(vars(importlib.import_module(file.study)).get("study"))
    study = study.with_design(
        file.grid,
        constants=file.constants,
        exclude=file.exclude,
        cases=path.absolute().parent / file.cases if isinstance(file.cases, str) else file.cases,
        sample=file.sample,
        fraction=file.fraction,
        vary=file.vary,
    )
    study.seed = study.seed if file.seed is None else file.seed
    study.replications = file.replications or study.replications
    for options in map(dict, file.table):
        study.table(options.pop("name"), options.pop("measures", None), **options)
    for options in map(dict, file.figure):
        name, kind = options.pop("name"), options.pop("kind", "lines")
        study.figure(name, kind, options.pop("measure", ()), **options)
    return study


def _from_simdesign(path: Path) -> Study:
    from simstudy.r.simdesign import load_simdesign

    if _starting_workers.get():
        import_early(["simstudy.r.simulation"])
    return load_simdesign(path)


def _in_script(path: Path) -> Iterator[Study]:
    with _importing(path.parent):
        _announce(path)
        script = Script(path)
        first = _as_study(script.first_study())
    yield first
    later = script.later_studies()
    while True:
        with _importing(path.parent):
            if (study := next(later, None)) is None:
                return
        yield study


def _announce(source: Path) -> None:
    """Pass on the libraries that a study's file imports. The user's own modules are not run."""
    if not _starting_workers.get():
        return
    names = []
    for node in ast.parse(source.read_bytes()).body:
        if isinstance(node, ast.Import):
            names += [each.name for each in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            names += [node.module, *(f"{node.module}.{each.name}" for each in node.names)]
    import_early(name for name in names if _computes(name))


def _computes(module: str) -> bool:
    """Whether a module is one that studies compute with, and that is safe to import anywhere."""
    return f"{module}.".startswith(tuple(f"{name}." for name in _LIBRARIES))


def _as_study(study: object) -> Study:
    if not isinstance(study, Study):
        raise InputError('It defines no `study`. Begin with study = simstudy.Study("name", ...).')
    return study


@contextmanager
def _importing(folder: Path) -> Iterator[None]:
    """Let the user's code import its siblings, and turn its slips into one plain message."""
    if str(folder.absolute()) not in sys.path:
        sys.path.insert(0, str(folder.absolute()))
    # Cached bytecode misses an edit that keeps a file's size and falls within the same second.
    before, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        yield
    except Exception as error:
        raise InputError(located(error)) from error
    finally:
        sys.dont_write_bytecode = before
