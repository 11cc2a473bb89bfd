"""The draft of a method section, and the methods.md that holds it."""

import os
import re
import shutil
import subprocess
from functools import partial
from pathlib import Path

import docx
import pytest

import simstudy
from simstudy import InputError, measures
from simstudy.design.about import prose
from simstudy.report.description.text import paragraph, printed, quoted
from tests.support import mean_study, n_computed, write

STUDY = '''
"""Compare two estimators of a mean.

Run it with:

    simstudy run s.py
"""
import simstudy
from simstudy import measures

study = simstudy.Study(
    "means", {"n": [4, 9], "tails": {"light": 30, "heavy": 3}}, constants={"mu": 0.5}, seed=7
)

@study.step
def data(rng, n, tails, mu):
    """A sample from a t distribution.

    Parameters
    ----------
    n
        Not for the paper.
    """
    return mu + rng.standard_t(tails, n)

@study.method
def mean(data, replication):
    """The sample mean"""
    if replication % 10 == 3:
        raise ValueError("no")
    return {"estimate": data.mean()}

@study.method(vary={"penalty": [1, 10]}, when=lambda n: n > 4)
def ridge(data, penalty):
    return {"estimate": data.sum() / (len(data) + penalty)}

study.measure("bias", measures.bias("estimate"), truth="mu")
'''


@pytest.fixture(autouse=True)
def only_the_summary_and_the_draft(monkeypatch):
    for name in ("default_figures", "default_tables"):
        monkeypatch.setattr(f"simstudy.report.outputs.{name}", lambda _: [])


def run(text=STUDY, replications=20, **options):
    study = simstudy.load(write(Path("s.py"), text))
    return study.run(replications, workers=0, out="out", **options)


def draft(name="methods.md"):
    return Path("out", name).read_text("utf-8")


def described(study, replications=5, **options):
    study.run(replications, workers=0, seed=1, out="out", **options)
    return str(simstudy.open("out").describe())


def test_the_draft_states_the_study_in_order(here):
    results = run()
    Path("s.py").unlink()
    text = draft()
    assert text == str(simstudy.open("out").describe())
    errors = results.summary["bias_mcse"]
    expected = [
        "## Aims\n\nCompare two estimators of a mean. **[AUTHOR:",
        "## Data-generating mechanisms",
        "`data`: A sample from a t distribution. It depended on `n`, `tails` and `mu`",
        "light (`tails` = 30) and heavy (`tails` = 3)",
        "fully crossed (2 × 2), which gave four conditions",
        "## Estimands\n\nFor `bias`, the true value was `mu` = 0.5.",
        "## Methods\n\nWe compared three methods",
        "`mean`: The sample mean.",
        "`ridge`: **[AUTHOR: Describe ridge",
        "`penalty` = 1 and 10. It was applied in 2 of the 4 conditions: those with `n` = 9.",
        "the same draw of `data`",
        "## Performance measures",
        "We ran 20 replications in each condition.",
        "18 to 20",
        f"{float(errors.max()):#.2g} |",
        "Of 160 analyses (one method in one replication), 8 (5",
        "the error was `ValueError`",
        f"simstudy {simstudy.__version__} in Python",
        "The seed was 7.",
    ]
    for each in expected:
        assert each in text
        text = text[text.index(each) :]
    assert "Not for the paper" not in draft()


def test_an_edited_docstring_shows_and_recomputes_nothing(here, capsys):
    run()
    written = Path("out/summary.nc").stat().st_mtime_ns
    capsys.readouterr()
    run(STUDY.replace("The sample mean", "The arithmetic mean"))
    assert n_computed(capsys.readouterr().err) == 0
    assert "The arithmetic mean." in draft()
    assert Path("out/summary.nc").stat().st_mtime_ns == written


def test_an_edited_draft_is_kept(here, capsys):
    results = run()
    write(Path("out/methods.md"), "My words.")
    run()
    assert not Path("out/methods.new.md").exists()
    with pytest.raises(InputError, match="has been edited"):
        results.describe().save("out/methods.md")

    run(replications=30)
    assert "It is in methods.new.md instead" in capsys.readouterr().err
    assert (draft(), "We ran 30" in draft("methods.new.md")) == ("My words.", True)

    write(Path("out/methods.new.md"), "More of mine.")
    run(replications=20)
    assert "move one" in capsys.readouterr().err
    assert (draft(), draft("methods.new.md")) == ("My words.", "More of mine.")

    Path("out/methods.md").unlink()
    run(replications=20)
    assert ("We ran 20" in draft(), draft("methods.new.md")) == (True, "More of mine.")


def test_a_folder_of_the_first_release_with_its_own_methods_file(here, monkeypatch):
    monkeypatch.setattr("simstudy.report.outputs._draw", lambda *_: [])
    shutil.copytree(Path(__file__).parents[1] / "store" / "released", here, dirs_exist_ok=True)
    write(Path("out/methods.md"), "Mine.")
    text = str(simstudy.open("out").describe())
    assert "`data`: **[AUTHOR: Describe what data does.]**" in text
    assert "We ran 12 replications" in text
    assert "simstudy 0.1.0" in text
    assert simstudy.load("habits.py").run(workers=0, out="out").finished
    assert draft() == "Mine."
    assert "We ran 12 replications" in draft("methods.new.md")


def test_without_stored_docstrings_they_come_from_the_recorded_source(quick):
    results = run()
    results._manifest.about.clear()
    text = str(results.describe())
    assert "`data`: A sample from a t distribution." in text
    assert "`mean`: The sample mean." in text


def test_merged_shards_have_the_draft_of_one_run(here):
    whole = str(run().describe())
    for shard in (1, 2):
        simstudy.load("s.py").run(20, workers=0, out=f"part{shard}", shard=f"{shard}/2")
    half = str(simstudy.open("part1").describe())
    assert "The run is UNFINISHED: 50" in half
    assert "We planned 20 replications" in half
    assert "So far, a method has 10 of them" in half
    simstudy.merge(["part1", "part2"], "merged")
    assert Path("merged/methods.md").read_text("utf-8") == whole


TWO_LEVELS = {"n": [3, 5], "a": [0, 1], "b": [0, 1]}


@pytest.mark.parametrize(
    ("design", "expected"),
    [
        ({"grid": {}, "constants": {"n": 3}}, ["a single condition", "`n` = 3"]),
        (
            {"grid": {}, "cases": [{"n": 3, "a": 0}, {"n": 5, "a": 0.25}]},
            ["two conditions in the table", "0.25 |"],
        ),
        (
            {"grid": TWO_LEVELS, "exclude": {"n": 3, "a": 1, "b": 0}},
            ["we ran 7. We left out the condition with `n` = 3, `a` = 1 and `b` = 0."],
        ),
        (
            {"grid": {"n": [3, 4, 5, 6], "a": [3, 4, 5, 6]}, "exclude": lambda n, a: a > n},
            ["Of the 16 combinations", "we ran 10", "this rule: `a > n`"],
        ),
        (
            {"grid": TWO_LEVELS, "fraction": 4},
            ["regular fraction", "4 of 8 conditions, at resolution III", "`n = a:b`"],
        ),
        (
            {
                "grid": {"a": [0, 1]},
                "sample": {"size": 4, "n": {"from": 3, "to": 300, "log": True}},
            },
            ["4 points of a scrambled Sobol", "logarithmic scale", "had eight conditions"],
        ),
    ],
)
def test_each_kind_of_design(quick, design, expected):
    study = mean_study(**design)
    study.method(lambda draw, a=0, b=0: {"estimate": a + b}, name="other")
    text = described(study)
    for each in expected:
        assert each in text


def test_only_the_levels_that_were_run_are_described(quick):
    study = mean_study(
        grid={"n": [3, 4, 5], "a": [0, 1]},
        sample={"size": 8, "b": {"from": 0.0, "to": 1.0}},
        exclude=[{"n": 4}, {"b": {"from": 0.5, "to": 1.0}}],
    )
    study.method(lambda draw, a, b: {"estimate": a + b}, name="other")
    results = study.run(2, workers=0)
    b = sorted(set(results.summary["b"].values.tolist()))
    assert len(b) == 4 and b[-1] < 0.5
    text = results.describe().to_markdown()
    assert f"`b`: 4 values from {b[0]} to {b[-1]}, sampled" in text
    assert "`n`: 3 and 5." in text
    overview = results._manifest.overview()  # For the report, and for `plan`.
    assert overview["Factor b"] == f"4 levels from {b[0]} to {b[-1]}, on a linear scale"
    assert overview["Factor n"] == "3, 5"


def test_scattered_levels_do_not_read_as_a_sequence(quick):
    study = mean_study(grid={"n": [*range(10, 45), 452, 600]})
    study.method(lambda draw: {"estimate": 0}, name="some", when=lambda n: n < 500)
    study.method(lambda draw: {"estimate": 0}, name="few", when=lambda n: n < 45)
    results = study.run(2, workers=0)
    text = results.describe().to_markdown()
    assert "`n`: 37 unevenly spaced values from 10 to 600." in text
    assert "those with `n` at 36 unevenly spaced values from 10 to 452." in text
    assert "those with `n` = 10, 11, 12, ..., 44 (35 in all)." in text
    assert results._manifest.overview()["Factor n"] == "37 unevenly spaced values from 10 to 600"


def test_replications_that_were_chosen_for_precision(quick):
    study = mean_study()
    study.measure("bias", measures.bias("estimate"), truth=0)
    text = described(study, None, mcse={"bias": 0.001}, max_replications=150)
    assert "at most 0.001 for `bias`, within limits of 100 and 150" in text
    assert "missed by 2 of its 2 values" in text
    assert "at most 0.001" not in described(study, 150)


def test_exact_values_do_not_hide_the_errors_of_simulated_ones(quick):
    study = mean_study({"n": [3]})
    study.method(lambda n: {"estimate": 0.0}, name="exact")
    study.method(lambda n: {"estimate": 1.0}, name="another")
    study.measure("mean", measures.mean("estimate"))
    text = described(study, 50)
    error = float(simstudy.open("out").summary["mean_mcse"].max())
    (row,) = (line for line in text.splitlines() if line.startswith("| mean"))
    assert row.replace("|", " ").split() == ["mean", "50", f"{error:#.2g}", f"{error:#.2g}"]


def test_no_docstring_is_borrowed(quick):
    study = mean_study()
    study.method(partial(lambda draw, k: {"estimate": k}, k=1), name="bound")
    assert "`bound`: **[AUTHOR: Describe bound" in described(study)


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        (2 / 3, "2/3"),
        (-0.05 / 3, "-1/60"),
        (0.1 + 0.2, "0.3"),
        (2**-10, "0.0009765625"),
        (1.23456789, "1.23456789"),
        (0.5**0.5, "0.707107"),
        (1 - 1e-12, "1.00000"),
        (1e-20 / 3, "3.33333e-21"),
        ([1 / 3, 10**12], "[1/3, 1000000000000]"),
    ],
)
def test_numbers_are_printed_as_a_paper_would(given, shown):
    assert printed(given) == shown


def test_no_part_of_the_draft_has_a_long_number(quick):
    study = mean_study({"n": [3], "shift": [1 / 3, 1]}, constants={"scale": 1 / 7})
    study.method(lambda draw, scale, k: {"estimate": k}, name="other", vary={"k": [1 / 9, 1]})
    study.measure("bias", measures.bias("estimate"), truth=2 / 3)
    text = described(study)
    for each in ("`shift`: 1/3 and 1", "`scale` = 1/7", "`k` = 1/9 and 1", "was 2/3", "is 2/3"):
        assert each in text
    assert not re.search(r"\d{7}", text)


def test_data_files_are_named_without_their_paths(quick):
    write(quick / "data/pilot.csv", "1")
    write(quick / "private/scale.txt", "2")
    results = run(f"""
        import numpy as np
        import simstudy

        SHIFT = np.loadtxt("data/pilot.csv")  # As it loads, where no run sees it.
        # SHIFT = np.loadtxt("earlier.csv")
        study = simstudy.Study("files", seed=1)

        @study.method
        def draw(rng):
            return {{"x": rng.normal(SHIFT, np.loadtxt({str(quick / "private/scale")!r} + ".txt"))}}

        if __name__ == "__main__":
            study.run().table().save("table1.csv")
        """)
    text = str(results.describe())
    assert "The study read the file `scale.txt`. Its code also names `pilot.csv`. **[AUTH" in text
    assert "private" not in text


@pytest.mark.parametrize(
    ("docstring", "lines"),
    [
        ("Is:\n- a\n  b\n- c\n\nSo\non.", ["Is:", "- a b", "- c", "So on."]),
        (
            "Aims\n1. a\n   * b\n2. c\n\nRun it:\n\n  simstudy run s",
            ["Aims", "1. a", "   * b", "2. c"],
        ),
        ("With n =\n50. And\nmore.", ["With n = 50. And more."]),
        ("Has y = a\n- b\n- c.", ["Has y = a - b - c."]),
    ],
)
def test_a_list_is_told_from_wrapped_text(docstring, lines):
    assert prose(docstring).splitlines() == lines


@pytest.mark.parametrize(
    ("docstring", "lines"),
    [
        ("Few trials\n==========\nWe compare.", ["Few trials", "We compare."]),
        ("Few trials\n---\n\nWe compare.\n\nNotes\n-----\nNo.", ["Few trials", "We compare."]),
        ("-----\nTrials\n-----\nWe compare.", ["Trials", "We compare."]),
        ("Why.\n\nModel\n=====\nNormal.\n\nUsage\n=====\nRun it.", ["Why.", "Model", "Normal."]),
        ("Parameters\n----------\nn : int", []),
    ],
)
def test_a_title_loses_its_underline_and_not_the_text_below(docstring, lines):
    assert prose(docstring).splitlines() == lines


def test_a_sphinx_role_is_dropped():
    spans = paragraph(quoted("As :py:func:`pool`, with :math:`y_i` and a:b:`c`.")).spans()
    assert "".join(text for _, text in spans) == "As pool, with y_i and a:b:c."


def test_lists_stay_lists(awkward):
    assert "\n\n  1. [Centre]\n\n     - by `mean`\n\n  2. Scale\n\n  It depended on" in str(awkward)
    assert '<li value="1">[Centre]<ul>\n<li>by <code>mean</code></li>' in awkward.to_html()
    assert "\\item[2.] Scale\n\\end{itemize}\n\nIt depended" in awkward.to_latex()
    awkward.save("m.docx")
    styles = {each.text[:10]: each.style.name for each in docx.Document("m.docx").paragraphs}
    shown = [styles[each] for each in ("2.\tScale", "by mean", "It depende")]
    assert shown == ["List 2", "List Bullet 3", "List Continue"]


@pytest.fixture
def awkward(quick):
    study = simstudy.Study(
        "100% <b>_&", {"n": [3], "label": ["a_b $5 #1 {x} \\input{y}", "漢\x02"]}
    )

    @study.method(name="a`b|c^~")
    def odd(rng, n, label):
        """Takes 5% of x̄ ∈ Ω & *more*; see <script> and \\end{document}.

        1. [Centre]
           - by `mean`
        2. Scale
        """
        return {"x": rng.normal()}

    study.measure("x_$", measures.mean("x"))
    return study.run(5, workers=0, seed=1).describe()


def test_users_text_stays_text(awkward):
    awkward.save("m.docx")
    document = docx.Document("m.docx")
    text = "\n".join(each.text for each in document.paragraphs)
    assert "Takes 5% of x̄ ∈ Ω & *more*; see <script> and \\end{document}." in text
    assert document.tables[0].cell(1, 0).text == "x_$"
    assert "<script>" not in awkward.to_html()
    assert r"\*more\*; see \<script\>" in str(awkward)
    with pytest.raises(InputError, match=r"\.docx"):
        awkward.save("m.pdf")


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex and pdftotext")
def test_the_latex_compiles(awkward):
    awkward.save("m.tex")
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "m.tex"]
    done = subprocess.run(command, capture_output=True, timeout=120)
    assert done.returncode == 0, done.stdout
    text = subprocess.run(["pdftotext", "m.pdf", "-"], capture_output=True, text=True).stdout
    assert "[U+6F22]" in text
    assert "Takes 5% of" in " ".join(text.split())


SCRIPT = """
library(SimDesign)
Design <- createDesign(N = c(4, 16))
#' Draws N standard normal values.
#' @param condition A row.
make <- function(condition, fixed_objects) rnorm(condition$N)

Analyse <- function(condition, dat, fixed_objects) c(m = mean(dat))
Summarise <- function(condition, results, fixed_objects) c(bias = mean(results$m))
runSimulation(Design, 10, generate = make, analyse = Analyse, summarise = Summarise)
"""


@pytest.mark.skipif(
    not shutil.which(os.environ.get("SIMSTUDY_RSCRIPT") or "Rscript"), reason="needs R"
)
def test_a_simdesign_script(here):
    simstudy.load(write(Path("design.R"), SCRIPT)).run(workers=0, out="out", seed=1)
    text = str(simstudy.open("out").describe())
    assert "`Generate` (in R): Draws N standard normal values. It depended on `N`" in text
    assert "`Analyse` (in R): **[AUTHOR:" in text
    assert "## Aims\n\n**[AUTHOR:" in text
    assert "`bias`: A value of the script's Summarise" in text
    assert "SimDesign 2" in text


def test_methods_that_only_share_a_docstring_are_not_described_as_the_same(quick):
    class Trimmed:
        """A trimmed mean."""

        def __init__(self, count):
            self.count = count

        def __call__(self, draw):
            return {"estimate": sorted(draw)[self.count]}

    study = simstudy.Study("trimmed")
    study.step(lambda rng: rng.normal(size=5), name="draw")
    study.method(Trimmed(1), name="light")
    study.method(Trimmed(2), name="heavy")
    text = described(study)
    assert "- `light`: A trimmed mean.\n" in text
    assert "- `heavy`: **[AUTHOR: Its docstring is that of light. Say how the two differ.]" in text
