"""Read a Python script for the studies that it runs, without running any of them."""

import __future__

import ast
import linecache
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import NoReturn

from simstudy.design.fingerprint.reach import STUDY_MODULE
from simstudy.errors import InputError
from simstudy.study import Study, on_run

_GUARDS = {"__name__ == '__main__'", "'__main__' == __name__"}
_DEFINITIONS = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef


class _RunReachedError(BaseException):
    """A script has reached `study.run(...)`. What follows that line needs its results."""


class Script:
    """A study's .py file, which is executed piece by piece in a module of its own."""

    def __init__(self, path: Path) -> None:
        self._file = str(path.absolute())
        self._statements = ast.parse(path.read_bytes(), self._file).body
        self._module = ModuleType(STUDY_MODULE)
        self._module.__file__ = self._file
        self._flags = 0
        self._unread: list[ast.stmt] = []

    def first_study(self) -> Study | None:
        """The one at its first call of `run`; or else its `study`; or else what its guard runs."""
        sys.modules[STUDY_MODULE] = self._module
        linecache.checkcache()
        guarded = [each for s in self._statements if _is_guard(s) for each in _unguarded([s])]
        if (study := self._up_to_a_run(self._statements)) is not None:
            return study
        if isinstance(study := vars(self._module).get("study"), Study):
            self._unread = guarded
            return study
        if not any(_runners(each) for each in self._statements):
            return None
        arguments, sys.argv = sys.argv, [self._file]  # Its parser must not meet our options.
        try:
            return self._up_to_a_run(guarded)
        except SystemExit:
            raise InputError(
                "It exits before it runs a study, when it is given no arguments. Define `study` "
                "at the top of the file."
            ) from None
        finally:
            sys.argv = arguments

    def later_studies(self) -> Iterator[Study]:
        """The study at each further call of `run`. Only the lines that lead to one are executed."""
        imports = (s for s in _unguarded(self._statements) if isinstance(s, ast.Import))
        modules = {name for each in imports for name in _changed(each)} - {"simstudy"}
        for statement in _leading_to_runs(self._unread, modules):
            with suppress(NameError):  # It needs an earlier run's results.
                if (study := self._up_to_a_run([statement])) is not None:
                    yield study

    def _up_to_a_run(self, statements: list[ast.stmt]) -> Study | None:
        def stop(study: Study) -> NoReturn:
            raise _RunReachedError(study)

        code = compile(ast.Module(statements, []), self._file, "exec", self._flags, True)
        self._flags = code.co_flags & __future__.annotations.compiler_flag
        token = on_run.set(stop)
        try:
            exec(code, vars(self._module))
        except _RunReachedError as reached:
            frames = traceback.walk_tb(reached.__traceback__)
            line = next(number for frame, number in frames if frame.f_code is code)
            self._unread = [each for each in _unguarded(self._statements) if each.lineno > line]
            study: Study = reached.args[0]
            return study
        finally:
            on_run.reset(token)
        return None


def _is_guard(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.If) and ast.unparse(statement.test) in _GUARDS


def _unguarded(statements: Sequence[ast.stmt]) -> Iterator[ast.stmt]:
    for each in statements:
        yield from each.body if isinstance(each, ast.If) and _is_guard(each) else [each]


def _leading_to_runs(statements: Sequence[ast.stmt], modules: set[str]) -> list[ast.stmt]:
    """Those that handle a study which is run, or prepare a name that such a statement uses.

    The others print, plot and save results. Without these, they might empty the author's files.
    """
    studies, needed, chosen = set[str](), set[str](), []
    for statement in reversed(statements):
        changed = _changed(statement)
        if not isinstance(statement, _DEFINITIONS):
            studies |= _runners(statement) - modules
            changed |= _operated_on(statement) - modules
        if (used := _used(statement)) & studies or changed & needed:
            chosen.append(statement)
            needed |= used
    return chosen[::-1]


def _runners(statement: ast.stmt) -> set[str]:
    """The names on which it calls `run` or `solve`."""
    callees = (each.func for each in ast.walk(statement) if isinstance(each, ast.Call))
    runs = (c for c in callees if isinstance(c, ast.Attribute) and c.attr in ("run", "solve"))
    return set(map(_root, runs))


def _operated_on(statement: ast.stmt) -> set[str]:
    """The names whose objects it may alter, as in `levels.append(3)` or `sizes["n"] = 3`."""
    nodes = ast.walk(statement)
    return {_root(each) for each in nodes if isinstance(each, ast.Attribute | ast.Subscript)}


def _root(node: ast.expr) -> str:
    while isinstance(node, ast.Attribute | ast.Subscript | ast.Call):
        node = node.func if isinstance(node, ast.Call) else node.value
    return node.id if isinstance(node, ast.Name) else ""


def _changed(statement: ast.stmt) -> set[str]:
    """The names that it binds."""
    if isinstance(statement, _DEFINITIONS):
        return {statement.name}
    aliases = (each for each in ast.walk(statement) if isinstance(each, ast.alias))
    imported = {(each.asname or each.name).partition(".")[0] for each in aliases}
    return imported | _names(statement, ast.Store)


def _used(statement: ast.stmt) -> set[str]:
    """The names that it reads, less a definition's own variables."""
    used = _names(statement, ast.Load)
    if isinstance(statement, _DEFINITIONS):
        parameters = {each.arg for each in ast.walk(statement) if isinstance(each, ast.arg)}
        return used - parameters - _names(statement, ast.Store)
    return used


def _names(statement: ast.stmt, context: type[ast.expr_context]) -> set[str]:
    names = (each for each in ast.walk(statement) if isinstance(each, ast.Name))
    return {each.id for each in names if isinstance(each.ctx, context)}
