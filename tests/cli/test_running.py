"""The commands that run studies and read their folders."""

import subprocess
import sys

import pandas as pd
import pytest
import xarray as xr

import simstudy
from simstudy.cli import main
from tests.support import COMMAND, write

STUDY = """
import simstudy
from simstudy import measures

study = simstudy.Study("small", grid={"n": [3, 5]}, constants={"shift": 0})

@study.step
def draw(rng, n, shift, scale=1):
    return rng.normal(shift, scale, size=n)

@study.method
def inverse(draw):
    return {"estimate": 1 / int(draw[0] < 1)}

study.measure("mean", measures.mean())
"""
HEAD = 'study = "small.py"\n'


@pytest.fixture
def command(here, capsys):
    write(here / "small.py", STUDY)

    def run(*arguments, status=0):
        assert main(list(map(str, arguments))) == status
        return "".join(capsys.readouterr())

    return run


def test_a_new_study_runs_and_leaves_its_outputs(command, here):
    command("new", "mine")
    command("run", "mine.toml", "--replications", 1000, "--workers", 0)
    out = here / "results" / "mine"
    assert {path.name for path in out.iterdir()} == {
        "summary.nc", "summary.csv", "tables", "figures", "report.html", "store",
        "methods.md", ".simstudy-outputs.json",
    }  # fmt: skip
    tidy = pd.read_csv(out / "summary.csv")
    assert ",".join(tidy) == "n1,n2,variance_ratio,method,measure,value,mcse,n_replications"
    assert len(tidy) == 54
    xr.testing.assert_identical(xr.load_dataset(out / "summary.nc"), simstudy.open(out).summary)
    written = (out / "report.html").stat().st_mtime_ns
    command("run", "mine.toml", "--replications", 1000)
    assert (out / "report.html").stat().st_mtime_ns == written
    (out / "tables" / "type_1_error.tex").unlink()
    command("run", "mine.toml", "--replications", 1000)
    assert (out / "tables" / "type_1_error.tex").exists()
    (out / "summary.csv").write_text("junk")
    command("run", "mine.toml", "--replications", 1000)
    assert pd.read_csv(out / "summary.csv").equals(tidy)
    assert "exists already" in command("new", "mine", status=2)
    assert "Python package" in command("new", "random", status=2)


@pytest.mark.parametrize("source", ["consistency", "subscores", "calibration_error"])
def test_a_copy_of_a_bundled_study_is_the_same_study(command, source):
    command("new", "mine", "--from", source)
    ours, theirs = (simstudy.load(each)._blueprint(1) for each in ("mine.toml", source))
    assert ours.name == "mine"
    assert ours.design.cells == theirs.design.cells


def test_status_replay_and_report_need_only_the_folder(command, here):
    said = command(
        "run", "small.py", "--seed", 1, "--replications", 30, "--out", "o", "--workers", 0
    )
    assert "failed" in said
    assert "ZeroDivisionError" in command("status", "o")
    replayed = command("replay", "o")
    assert "draw = array(" in replayed
    assert "ZeroDivisionError: division by zero" in replayed
    assert "draw = array(" in command("replay", "o", "n=5", "--replication", 3)
    debugged = subprocess.run(
        [*COMMAND, "replay", "o", "--debug"],
        input="p draw[0] > 1\n",
        capture_output=True,
        text=True,
    )
    assert "(Pdb) np.True_" in debugged.stdout
    write(here / "small.py", STUDY.replace("1 /", "2 /"))
    assert "has changed" in command("replay", "o")
    (here / "small.py").unlink(), (here / "o" / "report.html").unlink()
    command("report", "o")
    assert "ZeroDivisionError" in (here / "o" / "report.html").read_text(encoding="utf-8")


def test_a_script_that_runs_itself_only_lends_its_defaults(command, here, monkeypatch):
    monkeypatch.setattr("simstudy.results.Results.report", lambda self, **_: [])
    write(here / "small.py", STUDY + "print(study.run(7, seed=5, out='its_own').summary)")
    assert "2 conditions x 7 replications, seed 5" in command("run", "small.py", "--workers", 0)
    assert not (here / "its_own").exists()


def test_a_conditions_file_has_the_last_word(command, here):
    text = HEAD + "seed = 3\n[constants]\nn = 4\n[grid]\nshift = {from = 0, to = 1, by = 0.5}\n"
    # As Notepad saves it: a byte-order mark, and Windows line ends.
    (here / "d.toml").write_text(text + "[[exclude]]\nshift = 0.5\n", "utf-8-sig", newline="\r\n")
    plan = command("plan", "d.toml", "--workers", 100)
    for row in ("Conditions 2", "Factor shift 0.0, 1.0", "Constant n 4", "scale 1 (default)"):
        assert row in " ".join(plan.split())
    assert "Core-hours" in plan
    assert not (here / "results").exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEAD + "sede = 5", 'd.toml: Unknown key "sede". Did you mean "seed"'),
        (HEAD + "replications = 0", '"replications" is 0'),
        (HEAD + 'seed = "1"', '"seed" is'),
        (HEAD + "[grid]\nn = [1, 2", "not valid TOML"),
        (HEAD + "[grid]\nn = [1, 2, 2]", "twice"),
        (HEAD + "[grid]\nn = [1]\nseed = 1", "Move it above"),
        (HEAD + "[grid]\nn = {start = 1, stop = 3}", "neither a list nor a range"),
        (HEAD + "[constants]\nscael = 2", 'or correct its name. Did you mean "scale"'),
        (HEAD + "[grid]\nscale = [1, 2]", 'asks for "n"'),
        (HEAD + "[exclude]\nn = 3", "double brackets"),
        (HEAD + '[[table]]\nname = "t"\nmeasures = "means"', 'Did you mean "mean"'),
        ("seed = 1", "name the study"),
        ('study = "absent.py"', "no such file"),
        ('study = "absent.module"', "No module named"),
    ],
)  # fmt: skip
def test_a_mistake_in_a_file_gets_one_message(command, here, text, message):
    said = command("run", write(here / "d.toml", text).name, status=2)
    assert message in said
    assert said.count("\n") == (3 if "TOML" in message else 1)  # With the line, and its cause.
    assert not (here / "results").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "smal.py"], 'Did you mean "small.py"'),
        (["run", "small.py", "--workers", -1], "workers must be"),
        (["run", "small.py", "--shard", "0/4"], "numbered from 1"),
        (["run", "small.py", "--timeout", "soon"], "90m"),
        (["run", "small.py", "--mcse", "mean"], "type_1_error=0.002"),
        (["run", "small.py", "--redo", "n=4"], "no level 4"),
        (["run", "small.py", "--workers", 2, "--scheduler", "x"], "only one"),
        (["run", "small.py", "--out", "small.py"], "is a file"),
        (["run", "small.py", "--sede", 1], "--sede"),
        (["status", "."], "holds no study"),
    ],
)
def test_a_mistake_in_a_command(command, arguments, message):
    assert message in command(*arguments, status=2)


def test_a_slip_in_the_studys_code_names_its_line(command, here):
    write(here / "small.py", STUDY + "undefined_name")
    assert "line 16: NameError" in command("run", "small.py", status=2)


def test_help_loads_no_heavy_library():
    program = (
        "import sys; from simstudy.cli import main; main(['--help']);"
        "print({'numpy', 'pandas', 'dask', 'numba', 'pydantic'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).endswith("set()\n")
