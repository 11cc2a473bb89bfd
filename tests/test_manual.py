"""The manual's examples work as typed, and its links lead somewhere."""

import os
import re
import shlex
import shutil
from pathlib import Path

import pytest

import simstudy
from simstudy.cli import app, main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(python|bash|r)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def text_of(page):
    return page.read_text(encoding="utf-8")


@pytest.mark.parametrize(
    "page", [p for p in PAGES if BLOCK.search(text_of(p))], ids=lambda p: p.name
)
def test_examples(page, here):
    namespace = {"__name__": "example"}
    for language, code in BLOCK.findall(text_of(page)):
        if language == "r":  # A block that starts with a file's name is that file.
            if not shutil.which(os.environ.get("SIMSTUDY_RSCRIPT") or "Rscript"):
                pytest.skip("needs R: put Rscript on the PATH, or name it in SIMSTUDY_RSCRIPT")
            if name := re.match(r"# (\w+\.R)\n", code):
                Path(name[1]).write_text(code, encoding="utf-8")
            continue
        if language == "python":
            exec(code, namespace)
            continue
        for line in code.replace("\\\n", " ").splitlines():
            if line.startswith("simstudy "):
                assert main(shlex.split(line, comments=True)[1:]) == 0, line


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", text_of(page))
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_to_sections(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#([^)]+)\)", text_of(page)):
        headings = re.findall(r"^#+ (.*)", text_of(page.parent / (file or page.name)), re.MULTILINE)
        assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_no_table_is_broken_by_a_blank_line(page):
    assert re.findall(r"\|\n\n(\|.*)\n(?!\|[-: |]+\n)", text_of(page)) == []


def test_the_reference_names_all_that_is_public():
    text = text_of(ROOT / "docs" / "reference.md")
    members = [name for kind in (simstudy.Study, simstudy.Results) for name in vars(kind)]
    names = [name for name in [*simstudy.__all__, *members, *app] if name[0].isalpha()]
    assert [name for name in names if not re.search(rf"\b{name}\b", text)] == []
