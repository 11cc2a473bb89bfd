"""What a study's author has written and wired, as plain data for its method section."""

import inspect
import json
import re
import textwrap
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from itertools import pairwise
from typing import Any

from simstudy.addresses import without_addresses
from simstudy.design.cells import Design
from simstudy.design.foreign import ForeignFunction
from simstudy.design.grid import Exclusion
from simstudy.design.settings import Setting, as_label, label_of
from simstudy.design.steps import Node

_MOST_LEVELS = 30
_SECTIONS = "Args|Arguments|Parameters|Returns|Raises|Examples?|Usage"
_RULE = r"[ \t]*[-=~*#^]{3,}[ \t]*$"
# A docstring may open with an underlined title, which is no section.
_TITLE = re.compile(rf"\A(?:{_RULE}\n)?(?!\s*(?:{_SECTIONS})\s*$)(.+)\n{_RULE}", re.MULTILINE)
# Where a docstring's prose ends: at a section, a field, an example or a command.
_END_OF_PROSE = re.compile(
    rf"^\s*(\w[\w ]*\n\s*-{{3,}}\s*$|({_SECTIONS})(:|\n{_RULE})"
    r"|:(param|return|type)|@[a-z]+\s|>>>|\$ |simstudy (run|solve|plan) |python3? (-m |\S+\.py))",
    re.MULTILINE,
)
# How an item of a list begins: its indentation, and its bullet or number.
LIST_MARKER = re.compile(r"( *)([-*•]|\d\d?[.)]) +(?=\S)")


def about(
    design: Design,
    purpose: str | None,
    exclusions: Iterable[Exclusion],
    measures: Mapping[str, Callable[..., Any] | None],
) -> dict[str, Any]:
    """docs/store.md describes the result. `measures` has the functions of custom ones."""
    return {
        "purpose": prose(purpose),
        "steps": {name: _about_step(node, design) for name, node in design.nodes.items()},
        "levels": _carried_settings(design),
        "exclusions": list(map(_rule, exclusions)),
        "measures": {name: _docstring(each) for name, each in measures.items() if each},
    }


def prose(docstring: str | None) -> str:
    """The text that opens a docstring, with a line for each paragraph and each item of a list."""
    text = _TITLE.sub(r"\1\n", without_addresses(inspect.cleandoc(docstring or "")))
    if (end := _END_OF_PROSE.search(text)) is None:
        return _unwrapped(text)
    # A sentence that ends in a colon led up to what is left out.
    return re.sub(r"(^|\n|(?<=[.!?]) )[^.!?\n]*:$", "", _unwrapped(text[: end.start()]))


def _unwrapped(text: str) -> str:
    lines = ["" if re.match(_RULE, line) else line.rstrip() for line in text.splitlines()]
    # A wrapped sentence may put a dash or a number first, and a wrapped formula a minus.
    has_a_list = sum(bool(LIST_MARKER.match(line)) for line in lines) > 1
    whole: list[str] = []
    in_list = False
    for previous, line in pairwise(["", *lines]):
        if not (words := " ".join(line.split())):
            continue
        marker = LIST_MARKER.match(line) if has_a_list else None
        in_formula = previous and not in_list and re.search(r"=.*[^:.]$", whole[-1])
        if marker and not in_formula:
            whole.append(marker[1] + words)
            in_list = True
        elif previous or (in_list and line.startswith(" ")):
            whole[-1] += f" {words}"
        else:
            whole.append(words)
            in_list = False
    return "\n".join(whole)


def _about_step(node: Node, design: Design) -> dict[str, Any]:
    step, folder = node.step, design.program.folder
    return {
        "doc": _docstring(step.function),
        "needs": list(node.lineage[:-1]),
        "reads": [*node.inputs, *node.settings],
        "bound": {k: folder.shortened(Setting.of(v).text) for k, v in step.bind.items()},
        "draws": node.draws,
        "fixed": step.fixed,
        "in_r": isinstance(step.function, ForeignFunction),
    }


def _docstring(function: Any) -> str:
    while isinstance(function, partial):
        function = function.func
    if isinstance(function, ForeignFunction):
        return prose(_comment_above(getattr(function, "name", ""), function.sources.values()))
    text = getattr(function, "__doc__", None)
    return prose(text) if isinstance(text, str) else ""


def _comment_above(name: str, scripts: Iterable[str]) -> str:
    """The lines of comment just above an R function, if it is defined only once."""
    text = "\n\n".join(scripts).replace("\r\n", "\n")
    if "runSimulation" in text:  # There the name is a role, which any function may play.
        given = re.findall(rf"(?m)^[^#\n]*\b{re.escape(name.lower())}\s*=\s*([\w.]+)\s*[,)]", text)
        name = given[0] if given else name
    defined = rf"(?m)((?:^[ \t]*#.*\n)*)^{re.escape(name)}\s*(?:<-|=)\s*(?:function|\\)\s*\("
    comments = re.findall(defined, text)
    if len(comments) != 1:
        return ""
    lines = (re.sub(r"^\s*#+'?|[-#=*]{3,}", "", line) for line in comments[0].splitlines())
    return textwrap.dedent("\n".join(lines))


def _carried_settings(design: Design) -> dict[str, dict[str, dict[str, str]]]:
    """By factor and level, the settings that a level's label does not show."""
    found: dict[str, dict[str, dict[str, str]]] = {}
    for factor, levels in design.grid.factors.items():
        for level in levels if len(levels) <= _MOST_LEVELS else ():
            carried = {
                name: design.program.folder.shortened(setting.text)
                for name, setting in level.settings.items()
                if name != factor or not (setting.opaque or label_of(setting.value) == level.label)
            }
            if carried:
                found.setdefault(factor, {})[str(level.label)] = carried
    return found


def _rule(exclusion: Exclusion) -> str:
    """An exclusion as "n = 10 and rho = 0.9", as a lambda's expression, or by its name."""
    if isinstance(exclusion, Mapping):
        return " and ".join(f"{name} = {_levels(each)}" for name, each in exclusion.items())
    label = str(as_label(exclusion))
    return label.partition(": ")[2] if label.startswith("lambda") else label


def _levels(given: Any) -> str:
    if isinstance(given, list | tuple | set | range):
        return " or ".join(
            sorted(map(_levels, given)) if isinstance(given, set) else map(_levels, given)
        )
    return json.dumps(given, default=str) if isinstance(given, Mapping) else str(as_label(given))
