"""`simstudy new` copies a bundled study into a user's files, so it may use only what is public."""

import ast
import re
from importlib import import_module
from pathlib import Path
from types import ModuleType

import pytest

from simstudy.loading import bundled
from simstudy.studies.scaffold import copy_study

DOCS = Path(__file__).parents[2] / "docs"
MANUAL = "\n".join(p.read_text("utf-8") for p in DOCS.glob("*.md") if p.stem != "architecture")
CODE = " ".join(re.findall(r"```.*?```|`[^`]+`", MANUAL, re.DOTALL))


def undocumented(names):
    return sorted(name for name in names if not re.search(rf"\b{re.escape(name)}\b", CODE))


def names_from_simstudy(source):
    """The modules and names that it imports, and the members of those that it mentions."""
    nodes, used, imported = list(ast.walk(ast.parse(source))), set(), []
    for node in nodes:
        if isinstance(node, ast.Import):
            modules = [each.name for each in node.names if each.name.startswith("simstudy")]
            used.update(modules)
            imported += map(import_module, modules)
        elif isinstance(node, ast.ImportFrom) and node.module.startswith("simstudy"):
            names = [each.name for each in node.names]
            used.update([node.module, *names])
            imported += [getattr(__import__(node.module, fromlist=names), name) for name in names]
    owners = [each for each in imported if isinstance(each, type | ModuleType)]
    members = {
        name for each in owners for name in [*dir(each), *vars(each).get("__annotations__", ())]
    }
    mentioned = {node.attr for node in nodes if isinstance(node, ast.Attribute)}
    return used | (mentioned & members)


@pytest.mark.parametrize("name", bundled())
def test_a_copy_of_a_bundled_study_uses_only_documented_names(name, tmp_path):
    code, _ = copy_study(name, tmp_path / "my_copy")
    assert undocumented(names_from_simstudy(code.read_text("utf-8"))) == []


def test_an_inner_name_would_be_noticed():
    source = "from simstudy.irt.forms import tally\nfrom simstudy import irt\nirt.recursion"
    assert undocumented(names_from_simstudy(source)) == ["recursion", "simstudy.irt.forms", "tally"]


@pytest.mark.parametrize("package", ["consistency", "subscores"])
def test_all_that_the_papers_packages_offer_is_documented(package):
    assert undocumented(import_module(f"simstudy.{package}").__all__) == []
