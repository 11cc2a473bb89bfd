"""Keep the address that a run notifies, which may hold a secret, out of text and environments."""

import ast
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import pairwise

VARIABLE = "SIMSTUDY_NOTIFY"
HIDDEN = "<hidden>"

_URL = re.compile(r"""\b[a-z][a-z0-9+]*://[^\s"'`]+""", re.IGNORECASE)
# As in a comment, or in a docstring that shows a command. The address may be on the next line.
_AFTER_THE_WORD = re.compile(r"notify\b[^\n]*(\n[^\n]*)?", re.IGNORECASE)
_FLAG = "--notify"
_NAMED = ast.Name | ast.Attribute | ast.Subscript

_in_use: list[str] = []


@contextmanager
def withheld(address: str) -> Iterator[None]:
    """Within this, no new process inherits the address, and `without_addresses` knows it."""
    holders = {
        name: value for name, value in os.environ.items() if name == VARIABLE or address in value
    }
    os.environ.update(dict.fromkeys(holders, ""))
    _in_use.append(address)
    try:
        yield
    finally:
        _in_use.remove(address)
        os.environ.update(holders)


def without_addresses(text: str) -> str:
    """Any text, less the address in use and any URL that follows the word "notify"."""
    for address in _in_use:
        text = text.replace(address, HIDDEN)
    return _AFTER_THE_WORD.sub(lambda found: _URL.sub(HIDDEN, found[0]), text)


def without_typed_addresses(message: str, arguments: Sequence[str]) -> str:
    """An error of the command line, which may quote an address that was typed in a wrong place."""
    typed = [each.partition("=")[2] for each in arguments if each.startswith(f"{_FLAG}=")]
    typed += [each for flag, each in pairwise(arguments) if flag == _FLAG]
    for secret in filter(None, typed):
        message = re.sub(rf"(?<![\w-]){re.escape(secret)}(?![\w-])", HIDDEN, message)
    # A scheduler's address is no secret, and errors must name it.
    urls = [url for each in arguments for url in _URL.findall(each)]
    for url in sorted(urls, key=len, reverse=True):
        if not url.startswith(("tcp://", "tls://")):
            message = message.replace(url, HIDDEN)
    return message


def sources_without_addresses(sources: Mapping[str, str]) -> dict[str, str]:
    """The texts of a study's files, less the strings that are given as `notify`.

    A variable is followed to where it is assigned, in any of the files. Lines keep their numbers.
    """
    trees = {}
    if any("notify" in text.lower() for text in sources.values()):
        for file, text in sources.items():
            with suppress(SyntaxError, ValueError):  # Such as an R script.
                trees[file] = ast.parse(text)
    values = [(file, *each) for file, tree in trees.items() for each in _named_values(tree)]
    secrets: dict[str, list[ast.expr]] = {file: [] for file in sources}
    waiting, followed = {"notify", VARIABLE}, set()
    while waiting:
        followed.add(wanted := waiting.pop())
        for file, name, value in values:
            for part in _parts(value) if name == wanted else ():
                if isinstance(part, ast.Constant | ast.JoinedStr):
                    secrets[file].append(part)
                elif (source := _name_of(part)) not in followed:
                    waiting.add(source)
    return {file: without_addresses(_hide(text, secrets[file])) for file, text in sources.items()}


def _named_values(tree: ast.Module) -> Iterator[tuple[str, ast.expr]]:
    """What is assigned to a name, passed under it, or stored under it in a dict."""
    for node in ast.walk(tree):
        match node:
            case ast.keyword(arg=str(name)):
                yield name, node.value
            case ast.Assign():
                yield from ((_name_of(target), node.value) for target in node.targets)
            case ast.AnnAssign(value=ast.expr() as value) | ast.AugAssign(value=value):
                yield _name_of(node.target), value
            case ast.Dict():
                yield from zip(map(_name_of, node.keys), node.values, strict=True)
            case ast.arguments():
                names = [each.arg for each in reversed(node.posonlyargs + node.args)]
                yield from zip(names, reversed(node.defaults), strict=False)


def _name_of(node: ast.AST | None) -> str:
    match node:
        case ast.Name(id=name) | ast.Attribute(attr=name) | ast.Constant(value=str(name)):
            return name
        case ast.Subscript():
            return _name_of(node.slice)
    return ""


def _parts(value: ast.AST) -> Iterator[ast.expr]:
    """The strings that a value is made of, and the names that it takes others from."""
    match value:
        case ast.Constant(value=str()):
            yield value
        case ast.JoinedStr():
            yield value
            for field in (each for each in value.values if isinstance(each, ast.FormattedValue)):
                yield from (each for each in _parts(field.value) if isinstance(each, _NAMED))
        case ast.Name() | ast.Attribute() | ast.Subscript() if _name_of(value):
            yield value
        case ast.IfExp():
            yield from (*_parts(value.body), *_parts(value.orelse))
        case ast.Call(func=ast.Attribute(attr="get" | "getenv")):  # The key is no secret.
            yield from (part for each in value.args[1:] for part in _parts(each))
        case ast.Call(func=ast.Attribute(attr="format" | "join" | "strip") as method):
            for each in (method.value, *value.args, *value.keywords):
                yield from _parts(each)
        case ast.BinOp() | ast.BoolOp() | ast.Tuple() | ast.List() | ast.keyword():
            yield from (part for each in ast.iter_child_nodes(value) for part in _parts(each))


def _hide(text: str, strings: Iterable[ast.expr]) -> str:
    lines = text.encode().splitlines(keepends=True)  # A node's columns count bytes.
    places = {(s.lineno, s.col_offset, s.end_lineno or s.lineno, s.end_col_offset) for s in strings}
    for first, start, last, end in sorted(places, reverse=True):
        stand_in = f'"{HIDDEN}"' if first == last else f'("{HIDDEN}"' + "\n" * (last - first) + ")"
        joined = lines[first - 1][:start] + stand_in.encode() + lines[last - 1][end:]
        lines[first - 1 : last] = joined.splitlines(keepends=True)
    return b"".join(lines).decode()
