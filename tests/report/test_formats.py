import csv
import shutil
import subprocess
from html.parser import HTMLParser

import docx
import numpy as np
import pandas as pd
import pytest
from markdown_it import MarkdownIt

from simstudy import InputError
from simstudy.report.csvfile import write_csv
from simstudy.report.page import Page
from simstudy.report.tables.model import SUFFIXES, Table

AWKWARD = [
    *["a_b", "_a_", "50% & <b>x</b>", "=1+1", "$x^2$ {y}", r"\newpage", "[x](y)", "*z*"],
    *["~ # | `q`", "θ ≥ 2", "&amp;", "naïve", "--flag"],
]


@pytest.fixture
def awkward():
    columns = pd.MultiIndex.from_product([["a_b & <c>"], ["x%", "=y"]])
    frame = pd.DataFrame(-0.5, pd.Index(AWKWARD, name="[label]"), columns)
    return Table.from_frame(
        frame, caption="100% <i>", notes="a_b & c", marks={(0, columns[0]): "†"}
    )


def texts_in(html):
    found = []
    parser = HTMLParser()
    parser.handle_data = found.append
    parser.feed(html)
    return set(found)


def test_labels_stay_text_in_html_and_markdown(awkward):
    page = Page("<title>")
    page.table(awkward)
    rendered = MarkdownIt().enable(["table", "strikethrough"]).render(awkward.to_markdown())
    for html in (awkward._repr_html_(), page.to_html(), rendered):
        assert {*AWKWARD, "a_b & <c>", "100% <i>"} <= texts_in(html)


def test_labels_stay_text_in_word(awkward, tmp_path):
    awkward.save(tmp_path / "t.docx")
    (table,) = docx.Document(tmp_path / "t.docx").tables
    assert [row.cells[0].text for row in table.rows] == ["", "[label]", *AWKWARD]
    assert [cell.text for cell in table.rows[0].cells] == ["", "a_b & <c>", "a_b & <c>"]
    assert table.cell(2, 1).text == "\N{MINUS SIGN}0.500†"


def test_latex_escapes(awkward):
    latex = awkward.to_latex()
    for escaped in [r"a\_b \& $<$c$>$", r"\textbackslash{}newpage", r"$\theta$ $\geq$ 2", "{}[x]"]:
        assert escaped in latex


@pytest.mark.skipif(not (shutil.which("pdflatex") and shutil.which("pdftotext")), reason="no TeX")
def test_latex_compiles_within_the_margins_and_breaks_long_and_wide_tables(awkward, tmp_path):
    large = pd.DataFrame(np.arange(1400).reshape(70, 20) + 0.25, pd.RangeIndex(70, name="row"))
    awkward.save(tmp_path / "awkward.tex")
    Table.from_frame(large, caption="Large", digits=2).save(tmp_path / "large.tex")
    (tmp_path / "main.tex").write_text(
        r"\documentclass[12pt]{article}\usepackage{booktabs,longtable}\setlength{\textwidth}{6.5in}"
        r"\begin{document}\input{awkward}\input{large}\end{document}"
    )
    run = {"cwd": tmp_path, "check": True, "capture_output": True, "encoding": "utf-8"}
    assert "Overfull" not in subprocess.run(["pdflatex", "-halt-on-error", "main"], **run).stdout
    text = subprocess.run(["pdftotext", "main.pdf", "-"], **run).stdout
    assert "Continued" in text
    assert {f"{number}.25" for number in range(1400)} <= set(text.split())


def test_a_wide_table_is_cut_between_headings_to_fit_the_terminal():
    columns = pd.MultiIndex.from_product([["first", "second", "third"], ["low", "high"]])
    table = Table.from_frame(pd.DataFrame([range(1000, 1006)], pd.Index(["a"], name="x"), columns))
    lines = table.to_text(width=32).splitlines()
    assert max(map(len, lines)) <= 32
    assert [line for line in lines if line.startswith("a")] == [
        "a  1000  1001  1002  1003",
        "a  1004  1005",
    ]


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_control_characters_and_empty_tables_are_written(tmp_path, suffix):
    for rows in (["a\x00\nb"], []):
        Table.from_frame(pd.DataFrame({"x": rows})).save(path := tmp_path / f"t{suffix}")
        assert path.stat().st_size > 0


def test_an_unknown_suffix_is_refused(awkward, tmp_path):
    with pytest.raises(InputError, match=r"must end in one of \.tex"):
        awkward.save(tmp_path / "t.xyz")


def test_csv_keeps_text_as_text_and_numbers_exact(tmp_path):
    texts = ["=1+1", "+a", "-b", "@c", " =d", "-1.5", 'x,"y"\nz', "é", None]
    frame = pd.DataFrame(
        {
            "=text": texts,
            "category": pd.Categorical(texts),
            "mixed": [1, "=a", *[2.5] * 7],
            "number": [-0.1, 1 / 3, 1e-300, np.inf, -np.inf, 5, 6, 7, np.nan],
        }
    )
    write_csv(frame, path := tmp_path / "t.csv")
    with path.open(encoding="utf-8-sig", newline="") as file:
        text, category, mixed, _ = zip(*csv.reader(file), strict=True)
    assert text == ("'=text", "'=1+1", "'+a", "'-b", "'@c", "' =d", *texts[5:8], "")
    assert category[1:] == text[1:]
    assert mixed[1:4] == ("1", "'=a", "2.5")
    read = pd.read_csv(path, converters={"number": lambda text: float(text or "nan")})
    pd.testing.assert_series_equal(read["number"], frame["number"], check_exact=True)


def test_a_plain_csv_has_no_mark_and_no_quotes(tmp_path):
    write_csv(pd.DataFrame({"a": ["x"], "b": [1.5]}), tmp_path / "t.csv")
    assert (tmp_path / "t.csv").read_bytes() == b"a,b\nx,1.5\n"
