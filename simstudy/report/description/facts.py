"""What a folder tells of a study's functions, and of its data files."""

import ast
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import PureWindowsPath
from typing import Any, NamedTuple

from simstudy.design.about import prose
from simstudy.store.manifest import Manifest
from simstudy.store.provenance import RunRecord
from simstudy.summary.stored import Stored

_CODE = (".py", ".r")
_DATA_FILE = re.compile(
    r"""["']([^"'{}*%\n]*\w\.(?:[ct]sv|txt|dat|json|xlsx?|np[yz]|mat|pkl|parquet|feather|h5|nc"""
    r"""|rds|rda|rdata|sav|dta|sas7bdat)(?:\.gz)?)["']""",
    re.IGNORECASE,
)
_COMMENT_OR_WRITING = re.compile(
    r"""^\s*#|\b(save|write|dump|to_(?!num))[\w.]*\(|["'][wa]b?["']\)"""
)


@dataclass(frozen=True)
class StepFacts:
    """A step or a method, as `design.about` lists it. What is unknown is left empty."""

    doc: str = ""
    needs: Sequence[str] = ()
    reads: Sequence[str] = ()
    bound: Mapping[str, str] = field(default_factory=dict)
    draws: bool = False
    fixed: bool = False
    in_r: bool = False


class DataFiles(NamedTuple):
    """Those that the steps were seen to read, and the others that the code names.

    No run sees what a study reads as it loads, or through a compiled library.
    """

    read: list[str]
    named: list[str]


def data_files(stored: Stored, records: Sequence[RunRecord]) -> DataFiles:
    """Each by its last part, as the rest of a path may be private."""
    store, methods = stored.store, stored.manifest.methods.values()
    cells = {cell for method in methods for cell in method.cells if cell} if store.inputs else ()
    paths = {path for cell in cells for path in store.files_read(cell)}
    read = {_last_part(path) for path in paths if not path.lower().endswith(_CODE)}
    lines = "\n".join(records[-1].source.values()).splitlines() if records else []
    reading = "\n".join(line for line in lines if not _COMMENT_OR_WRITING.search(line))
    written = {_last_part(path) for record in records for path in record.written}
    named = set(map(_last_part, _DATA_FILE.findall(reading))) - read - written
    return DataFiles(sorted(read), sorted(named))


def _last_part(path: str) -> str:
    return PureWindowsPath(path).name  # It takes both kinds of slash.


def about_of(manifest: Manifest, records: Sequence[RunRecord]) -> dict[str, Any]:
    """The manifest's `about`. A folder of 0.1.0 has none, but its runs recorded their source."""
    if manifest.about.get("steps"):
        steps = {name: StepFacts(**each) for name, each in manifest.about["steps"].items()}
        return manifest.about | {"steps": steps}
    steps, purposes = {}, set()
    for method, each in manifest.methods.items():
        key = f"{method} {each.code}"
        if (record := next((r for r in reversed(records) if key in r.code), None)) is None:
            continue
        lineage = list(dict.fromkeys(part.partition(": ")[0] for part in record.code[key]))
        docs: dict[str, str] = {}
        for text in record.source.values():
            with suppress(SyntaxError, ValueError):
                if declared := dict(_declared(tree := ast.parse(text))):
                    docs |= declared
                    purposes.add(prose(ast.get_docstring(tree)))
        steps |= {name: StepFacts(docs.get(name, "")) for name in lineage if name not in steps}
        steps[method] = StepFacts(docs.get(method, ""), [n for n in lineage if n != method])
    return {"steps": steps, "purpose": purposes.pop() if len(purposes) == 1 else ""}


def _declared(tree: ast.Module) -> Iterator[tuple[str, str]]:
    """The name and docstring of each function that a file plainly declares as a step or method."""
    functions = {each.name: each for each in tree.body if isinstance(each, ast.FunctionDef)}
    declarations = [(d, each) for each in functions.values() for d in each.decorator_list]
    for statement in tree.body:
        match statement:
            case ast.Expr(ast.Call(args=[ast.Name(id=own)]) as call) if own in functions:
                declarations.append((call, functions[own]))
    for declaration, function in declarations:
        keywords = declaration.keywords if isinstance(declaration, ast.Call) else []
        callee = declaration.func if isinstance(declaration, ast.Call) else declaration
        name = next((k.value for k in keywords if k.arg == "name"), ast.Constant(function.name))
        is_declared = isinstance(callee, ast.Attribute) and callee.attr in ("step", "method")
        if is_declared and isinstance(name, ast.Constant):
            yield str(name.value), prose(ast.get_docstring(function))
