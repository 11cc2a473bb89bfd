"""What a function's code says, without its comments, docstrings and layout."""

import ast
import copy
import dis
import linecache
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType

_Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
_PADDING = {"NOP", "RESUME", "EXTENDED_ARG", "CACHE"}
_JUMPS = {*dis.hasjrel, *dis.hasjabs}


def normal_form(code: CodeType) -> str:
    """The tidied source, which is the same in every Python version; else the instructions."""
    return source_of(code) or _instructions(code)


def source_of(code: CodeType) -> str | None:
    """The tidied source, if it is at hand and is really what was loaded.

    A file that was edited after its import no longer describes the code that will run.
    """
    linecache.checkcache(code.co_filename)
    return _find(code, "".join(linecache.getlines(code.co_filename)))


def nested(code: CodeType) -> Iterator[CodeType]:
    """A code object and all those defined inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested(constant)


def strings(code: CodeType) -> set[str]:
    """The text constants in the code."""
    constants = [each for inner in nested(code) for each in inner.co_consts]
    constants += [each for group in constants if isinstance(group, tuple) for each in group]
    return {each for each in constants if isinstance(each, str)}


@lru_cache(maxsize=4096)
def _find(code: CodeType, text: str) -> str | None:
    compiled, functions = _parse(text)
    if code not in compiled and code not in _compile_as_a_notebook_does(text):
        return None
    candidates = functions.get((code.co_name, code.co_firstlineno), [])
    if len(candidates) > 1:  # Several lambdas on one line: take the innermost that holds the code.
        candidates = [node for node in candidates if _holds(node, code)]
    return ast.unparse(_bare(candidates[-1])) if candidates else None


@lru_cache(maxsize=128)
def _parse(text: str) -> tuple[set[CodeType], dict[tuple[str, int], list[_Function]]]:
    try:
        tree = ast.parse(text)
        compiled = set(nested(compile(tree, "", "exec", dont_inherit=True)))
    except SyntaxError:
        return set(), {}
    functions: dict[tuple[str, int], list[_Function]] = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Lambda):
            functions.setdefault(("<lambda>", node.lineno), []).append(node)
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            first_line = min(each.lineno for each in (node, *node.decorator_list))
            functions.setdefault((node.name, first_line), []).append(node)
    return compiled, functions


@lru_cache(maxsize=128)
def _compile_as_a_notebook_does(text: str) -> set[CodeType]:
    """A statement at a time, which gives other instructions than the whole text at once."""
    try:
        modules = [ast.Module([statement], []) for statement in ast.parse(text).body]
        return {c for each in modules for c in nested(compile(each, "", "exec", dont_inherit=True))}
    except SyntaxError:
        return set()


def _holds(node: _Function, code: CodeType) -> bool:
    body = node.body if isinstance(node, ast.Lambda) else node
    start, end = (body.lineno, body.col_offset), (body.end_lineno or 0, body.end_col_offset or 0)
    spans = [
        ((line, column), (end_line or 0, end_column))
        for line, end_line, column, end_column in code.co_positions()
        if line and column is not None and end_column
    ]
    return bool(spans) and all(start <= first and last <= end for first, last in spans)


def _bare(function: _Function) -> _Function:
    """A copy without docstrings, annotations or decorators (whose effect is a value of its own)."""
    function = copy.deepcopy(function)
    if not isinstance(function, ast.Lambda):
        function.decorator_list = []
    for node in ast.walk(function):
        if isinstance(node, ast.arg):
            node.annotation = None
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            node.returns = None
            if ast.get_docstring(node, clean=False) is not None:
                node.body = node.body[1:] or [ast.Pass()]
    return function


def _instructions(code: CodeType) -> str:
    kept = [each for each in dis.get_instructions(code) if each.opname not in _PADDING]
    lines = [repr((code.co_varnames, code.co_argcount, code.co_kwonlyargcount))]
    for each in kept:
        argument = code.co_consts[each.arg or 0] if each.opcode in dis.hasconst else each.argval
        if each.opcode in _JUMPS:
            argument = sum(other.offset < argument for other in kept)
        elif isinstance(argument, CodeType):
            argument = _instructions(argument)
        elif isinstance(argument, frozenset):
            argument = sorted(map(repr, argument))
        lines.append(f"{each.opname} {argument!r}")
    return "\n".join(lines)


@lru_cache(maxsize=4096)
def global_paths(code: CodeType) -> list[tuple[str, ...]]:
    """Each global that the code uses, with the attributes read from it: ("np", "linalg", "inv")."""
    paths: list[list[str]] = []
    for inner in nested(code):
        reading = False
        for each in dis.get_instructions(inner):
            if each.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
                paths.append([each.argval])
                reading = True
            elif reading and each.opname in ("LOAD_ATTR", "LOAD_METHOD"):
                paths[-1].append(each.argval)
            elif each.opname not in _PADDING:
                reading = False
    return sorted(set(map(tuple, paths)))


@lru_cache(maxsize=4096)
def inner_imports(code: CodeType) -> list[tuple[str, tuple[str, ...]]]:
    """Each import inside the code: the module (dotted if relative), and the names taken from it."""
    imports = []
    for inner in nested(code):
        kept = [each for each in dis.get_instructions(inner) if each.opname not in _PADDING]
        for level, names, each in zip(kept, kept[1:], kept[2:], strict=False):
            if each.opname == "IMPORT_NAME":
                imports.append(("." * level.argval + each.argval, names.argval or ()))
    return imports
