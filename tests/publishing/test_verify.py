import json
import shutil
import zipfile
from dataclasses import fields, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import simstudy
from simstudy.blueprint import Blueprint
from simstudy.cli import main
from simstudy.publishing.contents import difference_between
from simstudy.publishing.subject import Subject
from simstudy.store.store import Store
from simstudy.summary.netcdf import read_netcdf, write_netcdf
from tests.publishing.studies import STUDY, edit, forge, run, snapshot, verify
from tests.support import cli, mean_study, write

pytestmark = pytest.mark.usefixtures("no_figures", "no_spare")

PLAIN = """
import os
import time

import numpy as np
import simstudy
from simstudy import measures

study = simstudy.Study("plain", grid={"n": [3, 5]}, replications=30)

@study.step
def draw(rng, n):
    return rng.normal(size=n)

@study.method
def average(draw):
    return {"estimate": draw.mean()}

study.measure("bias", measures.bias("estimate"), truth=0)
"""


def differs(text, **options):
    found = verify(**options)
    assert found.verdict == "differs", found
    assert any(text in each for each in found.differences), found
    return found


def test_a_copy_agrees_and_nothing_is_written(project):
    before = snapshot(project)
    said = cli("verify", "out", PYTHONDONTWRITEBYTECODE="")
    assert snapshot(project) == before
    assert "160 of 160 recomputed, in 2 of 2 conditions and 2 of 2 methods" in said
    assert "summary.csv, summary.nc, 4 table file(s), 2 figure file(s)" in said
    assert said.endswith("Verdict: all that was checked agrees.\n")


@pytest.mark.parametrize("sample", [4, 7, 100])
def test_the_sample_is_as_large_as_asked_and_reaches_every_cell(store_alone, sample):
    found = verify("out", sample)
    assert (found.n_recomputed, found.n_stored) == (sample, 160)
    assert "in 2 of 2 conditions and 2 of 2 methods" in repr(found)


def test_a_damaged_segment_differs_and_stays_where_it_is(store_alone, capsys):
    segment = next(Path("out/store/segments").glob("*.parquet"))
    content = bytearray(segment.read_bytes())
    content[100] ^= 1
    segment.write_bytes(content)
    before = snapshot(store_alone)
    assert main(["verify", "out", "--workers", "0"]) == 1
    assert f"{segment.name} is damaged or altered" in capsys.readouterr().out
    assert snapshot(store_alone) == before


def test_a_forged_segment_differs_even_with_outputs_to_match(project):
    forge("average", lambda values: values + 0.25)
    Path("out/store/summary.stamp").unlink()
    simstudy.open("out", simstudy.load("means.py")).report()
    found = differs('"average": the output "estimate" differs', sample=4)
    assert len(found.differences) == 1
    assert found.largest_difference == pytest.approx(0.25)


def test_a_lost_segment_shows_in_the_summary(project):
    next(Path("out/store/segments").glob("*.parquet")).unlink()
    assert "UNFINISHED" in repr(differs("summary.csv", sample=4))


def test_each_edited_output_differs_even_with_a_stamp_to_match(project):
    for name in ("summary.csv", "tables/bias.csv", "tables/bias.md", "tables/bias.tex"):
        edit(f"out/{name}", "0.", "1.")
    with zipfile.ZipFile("out/tables/bias.docx") as file:
        parts = {name: file.read(name) for name in file.namelist()}
    parts["word/document.xml"] = parts["word/document.xml"].replace(b"(0.", b"(1.", 1)
    with zipfile.ZipFile("out/tables/bias.docx", "w") as file:
        for name, content in parts.items():
            file.writestr(name, content)
    summary = read_netcdf(Path("out/summary.nc"))
    summary["spread"][0, 0] += 1
    write_netcdf(summary, Path("out/summary.nc"))
    simstudy.open("out")._stamp.write({})

    assert [each.split()[:2] for each in verify("out", 4).differences] == [
        ["summary.csv:", "line"],
        ["summary.nc:", "spread"],
        ["tables/bias.csv:", "line"],
        ["tables/bias.docx:", "paragraph"],
        ["tables/bias.md:", "line"],
        ["tables/bias.tex:", "line"],
    ]


def test_files_saved_in_another_way_agree(project):
    import docx

    for path in Path("out/tables").glob("*.[mt]*"):
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    frame = pd.read_csv("out/summary.csv")
    frame.to_csv("out/summary.csv", index=False, float_format="%.15g", lineterminator="\r\n")
    docx.Document("out/tables/bias.docx").save("out/tables/bias.docx")
    assert verify("out", 4).verdict == "agrees"


def test_missing_and_unreadable_outputs_differ_and_others_are_not_vouched_for(project):
    Path("out/tables/bias.tex").unlink()
    Path("out/summary.nc").write_text("cut")
    write(Path("out/tables/mine.tex"), "0.05")
    found = differs("tables/bias.tex is missing", sample=4)
    assert "summary.nc: it cannot be read" in found.differences[1]
    assert "tables/mine.tex" in found.left_out[-1]


@pytest.mark.parametrize(
    ("file", "old", "new"),
    [("means.py", "draw.mean()", "draw.sum() / len(draw)"), ("scale.txt", "2.0", "2.00")],
)
def test_a_harmless_edit_agrees_and_is_told(store_alone, file, old, new):
    edit(file, old, new)
    found = verify()
    assert found.verdict == "agrees"
    assert 'Edited: "average" is not as it was run' in repr(found)


@pytest.mark.parametrize(
    ("file", "old", "new", "said"),
    [
        ("helper.py", "median", "max", "Since the run, middle"),
        ("scale.txt", "2.0", "2.1", "Since the run, scale.txt changed"),
        ("means.py", "draw[0] > 2", "draw[0] > 9", "it now succeeds"),
        ("means.py", "shift=0.0", "shift=0.5", "average"),
        ("means.py", "seed=1,", 'seed=1, constants={"shift": 1},', "under settings"),
        ("means.py", "def average", "def other", "under settings"),
    ],
)
def test_a_harmful_edit_differs(store_alone, file, old, new, said):
    edit(file, old, new)
    differs(said, sample=8)


@pytest.mark.parametrize(("old", "new"), [("truth=0", "truth=1"), ("np.ptp", "np.std")])
def test_an_edited_measure_differs(project, old, new):
    edit("means.py", old, new)
    differs("summary.csv", sample=4)


def test_outputs_that_report_made_from_an_edited_study_agree(project):
    edit("means.py", 'study.measure("spread", spread)', 'study.measure("mean", measures.mean())')
    edit("means.py", "word=True", "digits=1")
    assert verify("out", 4).verdict == "incomplete"  # The code of `spread` is gone.
    assert main(["report", "out", "--study", "means.py"]) == 0
    assert verify("out", 4).verdict == "agrees"
    edit("out/tables/bias.md", "bias", "error")
    assert [each.split(":")[0] for each in verify("out", 4).differences] == ["tables/bias.md"]


def test_what_the_study_has_gained_is_not_vouched_for(project):
    edit("means.py", "[3, 5]", "[7, 5, 3]")
    edit(
        "means.py",
        "def spread",
        '@study.method\ndef more(draw):\n    return {"x": 1}\n\ndef spread',
    )
    found = verify("out", 4)
    assert found.verdict == "agrees"
    assert "the folder lacks (more); 1 condition(s) of the study" in repr(found)


def test_missing_data_leave_the_check_incomplete(store_alone, capsys):
    Path("scale.txt").unlink()
    assert main(["verify", "out", "--workers", "0", "--sample", "4"]) == 3
    said = capsys.readouterr().out
    assert said.count("Could not check") == 1
    assert "the study needs scale.txt, which is missing" in said
    assert "calls differed" not in said
    assert "none stored" not in said
    assert verify().n_recomputed == 0


def test_the_method_section_is_confirmed_until_its_author_edits_it(project):
    assert "methods.md" not in "".join(verify(sample=4).left_out)
    edit("out/methods.md", "We ran", "We did")
    found = verify(sample=4)
    assert found.verdict == "agrees"
    assert "methods.md" in found.left_out[-1]


def test_a_study_that_has_moved(store_alone):
    Path("code").mkdir()
    for name in ("means.py", "helper.py", "scale.txt"):
        shutil.move(name, "code")
    with pytest.raises(simstudy.InputError, match="Give it with --study"):
        verify()
    assert verify(study="code/means.py").verdict == "agrees"


def test_a_manifest_that_has_lost_a_part(project):
    edit("out/store/manifest.json", '"truths"', '"other"')
    with pytest.raises(simstudy.InputError, match=r"manifest\.json is damaged"):
        verify()


def test_a_study_with_no_file(quick):
    study = mean_study()
    study.file = None
    study.run(10, seed=1, out="out", workers=0)
    with pytest.raises(simstudy.InputError, match="no study file"):
        verify()
    assert verify(study=study).n_recomputed == 20


def test_an_unfinished_run_says_so(project):
    run(STUDY, "some", methods="average")
    found = verify("some", 4)
    assert found.verdict == "agrees"
    assert "UNFINISHED: it lacks 80 of 160 replications, of middle" in repr(found)
    assert "1 of 2 methods" in repr(found)


def test_outputs_that_an_interrupted_run_left_behind_are_no_accusation(project, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("simstudy.results.Results.report", lambda *_, **__: [])
        run(STUDY, replications=41)
    differs("summary.csv", sample=4)
    edit(max(Path("out/store/runs").glob("*.json")), '"finished": true', '"finished": false')
    assert verify("out", 4).verdict == "incomplete"


def test_numba_leaves_no_cache(quick):
    run(f"{PLAIN}\nimport numba\nnumba.njit(cache=True)(draw)\n")
    shutil.rmtree("__pycache__", ignore_errors=True)
    before = snapshot(quick)
    assert verify().verdict == "agrees"
    assert snapshot(quick) == before


def test_shards_alone_and_merged(here):
    for k in (1, 2):
        run(PLAIN, f"shard{k}", shard=f"{k}/2")
    assert "Not checked: a summary or tables" in repr(verify("shard1"))
    simstudy.merge(["shard1", "shard2"], "out")
    found = verify()
    assert (found.verdict, found.n_recomputed) == ("agrees", 60)


def test_times_are_left_out_and_hide_nothing(quick):
    run(PLAIN.replace("draw.mean()}", 'draw.mean(), "at": time.perf_counter()}'))
    found = verify()
    assert (found.verdict, found.largest_difference) == ("agrees", 0)
    assert 'from call to call in "average" (at)' in repr(found)
    forge("average", lambda values: values + 1)
    differs('"estimate" differs')


def test_a_method_that_never_repeats_is_not_verified(quick):
    run(PLAIN.replace("draw.mean()}", "time.perf_counter()}"))
    assert verify().verdict == "incomplete"


def test_crashes_are_counted_and_not_replayed(quick):
    crashing = PLAIN.replace(
        "    return {", "    if draw[0] > 1.9:\n        os._exit(1)\n    return {"
    )
    n_failed = run(crashing, timeout=60).status["n_failed"].sum()
    found = verify()
    assert (found.verdict, found.n_recomputed) == ("agrees", 60 - n_failed)
    assert f"{n_failed} replication(s) stored as a timeout or a crash" in repr(found)


def test_labels_sets_variants_and_a_sample(here):
    text = PLAIN.replace('grid={"n": [3, 5]}', 'sample={"size": 4, "n": {"from": 3, "to": 30}}')
    run(text.replace("replications=30", "replications=5") + """
@study.method(vary={"limit": [0, 1]})
def chosen(draw, limit):
    flipped = os.environ.get("FLIP", "")
    return {"sign": "up" if draw[0] > limit else "down", "set": {f"x{flipped}", str(draw.argmax())}}

study.measure("signs", measures.proportions("sign"))
""")  # fmt: skip
    found = verify()
    assert (found.verdict, found.n_recomputed) == ("agrees", 60)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FLIP", "y")
        differs('"chosen(limit=1)": the output "set" differs')


def test_batches_that_the_replications_do_not_fill(quick):
    text = PLAIN.replace("replications=30", "replications=30, batch_size=8")
    text = text.replace("rng, n)", "rng, batch_size, n)").replace("size=n", "size=(batch_size, n)")
    run(text.replace("mean()", "mean(axis=1)"))
    found = verify()
    assert (found.verdict, found.n_recomputed, found.n_stored) == ("agrees", 60, 60)


WITH_RMSE = PLAIN + 'study.measure("rmse", measures.rmse("estimate"), truth=0)\n'


@pytest.fixture
def blank_figures(monkeypatch):
    blank = {".png": bytes(24), ".pdf": b""}
    monkeypatch.setattr("simstudy.report.figures.style.render", lambda *_: blank)


def solve():
    study = simstudy.load(write(Path("means.py"), WITH_RMSE))
    question = {"between": (5, 200), "measure": "rmse", "target": 0.2, "tolerance": 0.2}
    return study.solve("n", **question, seed=1, out="out", workers=0)


@pytest.mark.parametrize("beside_a_run", [False, True])
def test_a_solution(here, beside_a_run, request):
    if beside_a_run:  # The other case draws the real figure.
        request.getfixturevalue("blank_figures")
        run(WITH_RMSE)
    solve()
    before = snapshot(here)
    found = verify("out", 50)
    assert found.verdict == "agrees", found
    assert "points.csv, solution.csv, solution.html, 3 table file(s)" in repr(found)
    assert snapshot(here) == before
    edit("out/solution.html", "Provenance", "Origin")
    assert "solution.html" in verify("out", 4).left_out[-1]
    edit("out/solution.csv", "solved", "above range")
    write(here / "out/figures/solution.pdf", "Another figure")
    edit("means.py", "draw.mean()", "draw.max()")
    said = repr(verify("out", 4))
    for each in ("figures/solution.pdf is not", "solution.csv: line 2", '"average": the output'):
        assert f"Differs: {each}" in said


@pytest.mark.parametrize("order", [("run", "solve"), ("solve", "run")])
def test_a_run_and_a_search_in_one_folder(here, blank_figures, order):
    for each in order:
        if each == "run":
            run(WITH_RMSE)
        else:
            solve()
    found = verify("out", 4)
    assert (found.verdict, found.left_out) == ("agrees", [])
    assert "Replications of the run: 4 of" in repr(found)
    assert "Replications of the search: 4 of" in repr(found)


def test_the_archive_of_a_search_tells_points_from_conditions(here, blank_figures):
    n_points = len(solve().points)
    simstudy.archive("out", "a.zip")
    shutil.unpack_archive("a.zip", "there")
    readme = Path("there/README.md").read_text()
    assert "a search for the n at which rmse is 0.2. Conditions: 1. Points" in readme
    assert f"one value of n: {n_points}." in readme


def test_a_measure_that_only_the_manifest_lists_is_still_declared(here):
    class Summarised(Blueprint):  # As that of a SimDesign script is.
        def manifest(self, replications):
            return replace(super().manifest(replications), measures={"Summarise": {}})

    plain = mean_study()._blueprint(1)
    summarised = Summarised(**{each.name: getattr(plain, each.name) for each in fields(plain)})
    stored = Store(here), summarised.manifest(np.array([5, 5]))
    assert Subject.of(*stored, summarised).dropped_measures == []
    assert Subject.of(*stored, plain).dropped_measures == ["Summarise"]


def test_a_folder_of_the_first_release(here):
    shutil.copytree(Path(__file__).parents[1] / "store/released", here, dirs_exist_ok=True)
    found = verify(study="habits.py")
    assert found.n_recomputed
    assert "CPU not recorded" in repr(found)
    assert found.verdict != "differs", found


@pytest.mark.parametrize(
    ("then", "agrees"),
    [(".004", True), (".0037", True), (".003", False), ("-.004", False), ("", False)],
)
def test_a_table_of_the_first_release_may_have_other_decimals(tmp_path, then, agrees):
    old, new = write(tmp_path / "a.md", f"Bias: {then}"), write(tmp_path / "b.md", "| .00365 |")
    assert (difference_between(old, new, numbers_only=True) is None) == agrees


class TestAnotherPlatform:
    """The variable stands for a CPU on which the same stream gives other values."""

    TEXT = PLAIN.replace("replications=30", "replications=200").replace(
        "return rng.normal(size=n)",
        'return rng.normal(float(os.getenv("MEAN", 0)), size=(2, n))[int(os.getenv("ROW", 0))]',
    )

    @pytest.fixture(autouse=True)
    def stored_elsewhere(self, quick):
        run(self.TEXT)
        forge("average", cpu="Plan9 mips")

    def test_the_same_values_agree(self):
        found = verify("out", 10)
        assert found.verdict == "agrees"
        assert "Plan9 mips in the run" in repr(found)

    def test_other_draws_agree_only_within_monte_carlo_error(self, monkeypatch):
        monkeypatch.setenv("ROW", "1")
        found = verify("out", 10)
        assert found.verdict == "within Monte Carlo error"
        assert "identical" not in repr(found)

    def test_another_distribution_differs(self, monkeypatch):
        monkeypatch.setenv("ROW", "1")
        monkeypatch.setenv("MEAN", "0.4")
        differs("beyond Monte Carlo error", sample=10)

    def test_an_edit_has_no_excuse(self):
        edit("means.py", '"ROW", 0', '"ROW", 1')
        differs("Since the run, draw changed", sample=10)

    @pytest.mark.parametrize("every", [1, 10])
    def test_a_small_forgery_with_the_same_draws_differs(self, every):
        forge("average", lambda x: x + 0.07 * every * (np.arange(len(x)) % every == 0))
        differs("though the draws are the same", sample=40)


def test_other_libraries_are_told_and_may_give_other_draws(quick, monkeypatch):
    run(TestAnotherPlatform.TEXT)
    monkeypatch.setenv("ROW", "1")
    differs('"estimate" differs', sample=10)
    (path,) = Path("out/store/runs").glob("*.json")
    record = json.loads(path.read_text())
    record["versions"]["numpy"] = "1.0"
    path.write_text(json.dumps(record))
    found = verify("out", 10)
    assert found.verdict == "within Monte Carlo error"
    assert f"numpy 1.0 to {np.__version__}" in repr(found)
