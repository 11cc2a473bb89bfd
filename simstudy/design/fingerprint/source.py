"""What a function's code says, without its comments, docstrings and layout."""

import ast
import copy
import dis
import linecache
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import pairwise
from types import CodeType
from typing import Any

_Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
_PADDING = {"NOP", "RESUME", "EXTENDED_ARG", "CACHE"}
_JUMPS = {*dis.hasjrel, *dis.hasjabs}


def normal_form(code: CodeType) -> str:
    """The tidied source; or the instructions, where that is not at hand."""
    return source_of(code) or _instructions(code)


def source_of(code: CodeType) -> str | None:
    """The tidied source, if it is at hand and is really what was loaded.

    A file that was edited after its import no longer describes the code that will run.
    """
    tree = _tree_of(code)
    return None if tree is None else ast.unparse(tree)


def portable_form(code: CodeType) -> str:
    """As `normal_form`, but also without local annotations, and in no Python version's spelling."""
    tree = _tree_of(code)
    return _instructions(code) if tree is None else _spell(tree)


def portable_text(text: str) -> str:
    """A whole module in the same form."""
    try:
        return _spell(ast.parse(text))
    except SyntaxError:
        return text


@lru_cache(maxsize=128)
def assignments(text: str) -> dict[str, list[str]]:
    """For each name that a module assigns at its top level, the statements that do so."""
    found: dict[str, list[str]] = {}
    with suppress(SyntaxError):
        for statement in ast.parse(text).body:
            if isinstance(statement, ast.Assign | ast.AnnAssign | ast.AugAssign):
                for node in ast.walk(statement):
                    if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                        found.setdefault(node.id, []).append(_spell(statement))
    return found


@lru_cache(maxsize=128)
def mentions_sets(text: str) -> bool:
    """Whether a module's text makes a set."""
    with suppress(SyntaxError):
        for node in ast.walk(ast.parse(text)):
            if isinstance(node, ast.Set | ast.SetComp):
                return True
            if isinstance(node, ast.Name) and node.id in ("set", "frozenset"):
                return True
            if isinstance(node, ast.BinOp) and ".keys()" in ast.unparse(node.left):
                return True
    return False


def text_of(file: str) -> str:
    return "".join(linecache.getlines(file))


def _tree_of(code: CodeType) -> _Function | None:
    linecache.checkcache(code.co_filename)
    return _find(code, text_of(code.co_filename))


def _spell(node: Any) -> str:
    """A syntax tree, less the empty parts that Python's versions differ in."""
    if isinstance(node, list):
        return f"[{', '.join(filter(None, map(_spell, node)))}]"
    if not isinstance(node, ast.AST):
        return repr(node)
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
        return ""  # A docstring.
    if isinstance(node, ast.AnnAssign):
        return "" if node.value is None else _spell(ast.Assign([node.target], node.value))
    if isinstance(node, ast.JoinedStr):
        return "f" + _spell([each for each in node.values if getattr(each, "value", None) != ""])
    fields = [(name, each) for name, each in ast.iter_fields(node) if each not in (None, [])]
    return f"{type(node).__name__}({', '.join(f'{name}={_spell(each)}' for name, each in fields)})"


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
def _find(code: CodeType, text: str) -> _Function | None:
    compiled, functions = _parse(text)
    if code not in compiled and code not in _compile_as_a_notebook_does(text):
        return None
    candidates = functions.get((code.co_name, code.co_firstlineno), [])
    if len(candidates) > 1:  # Several lambdas on one line: take the innermost that holds the code.
        candidates = [node for node in candidates if _holds(node, code)]
    return _bare(candidates[-1]) if candidates else None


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
def makes_sets(code: CodeType) -> bool:
    """Whether the code makes a set, other than one of constants to test membership in."""
    for inner in nested(code):
        if {"set", "frozenset"} & set(inner.co_names):
            return True
        kept = [each for each in dis.get_instructions(inner) if each.opname not in _PADDING]
        for each, following in pairwise(kept):
            is_set = each.opname == "BUILD_SET" or isinstance(each.argval, frozenset)
            if is_set and following.opname != "CONTAINS_OP":
                return True
            if "keys" in inner.co_names and each.argrepr in ("&", "|", "^", "-"):
                return True
    return False


def calls_with_no_arguments(code: CodeType, names: set[str]) -> bool:
    """Whether the code calls a function of such a name, and passes it nothing or just None."""
    for inner in nested(code):
        skipped = {*_PADDING, "PRECALL", "PUSH_NULL"}
        kept = [each for each in dis.get_instructions(inner) if each.opname not in skipped]
        for each, following in pairwise(kept):
            is_named = isinstance(each.argval, str) and each.argval in names
            passes_none = following.opname == "LOAD_CONST" and following.argval is None
            if is_named and (following.opname == "CALL" or passes_none):
                return True
    return False


def assigns_globals(code: CodeType) -> bool:
    """Whether the code has a `global` or a `nonlocal` that it assigns to."""
    return any(
        each.opname == "STORE_GLOBAL"
        or (each.opname == "STORE_DEREF" and each.argval in code.co_freevars)
        for inner in nested(code)
        for each in dis.get_instructions(inner)
    )


def ignores(code: CodeType, parameter: str) -> bool:
    """Whether the code never reads a parameter's value, or replaces it before it does."""
    for each in dis.get_instructions(code):
        names = each.argval if isinstance(each.argval, tuple) else (each.argval,)
        local = "FAST" in each.opname or "DEREF" in each.opname or each.opname == "LOAD_CLOSURE"
        if local and parameter in names:
            return each.opname.startswith("STORE") and names[0] == parameter
    return True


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
