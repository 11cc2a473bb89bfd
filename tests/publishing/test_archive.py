import hashlib
import io
import re
import shlex
import shutil
import sys
import zipfile
from importlib import metadata
from pathlib import Path

import pytest

import simstudy
from simstudy.cli import main
from simstudy.publishing.environment import requirements
from simstudy.publishing.privacy import paths_held
from simstudy.store.store import Store
from tests.publishing.studies import STUDY, edit, run, verify
from tests.support import cli, write

pytestmark = pytest.mark.usefixtures("no_figures")


@pytest.fixture(autouse=True)
def no_packages(monkeypatch):
    """To list them and build the wheel takes longer than all the rest of an archive."""
    monkeypatch.setattr("simstudy.publishing.archiving.requirements", lambda _: ("", {}))


def contents(path):
    with zipfile.ZipFile(path) as file:
        return {name: file.read(name) for name in file.namelist()}


def follow_the_readme(archive, place, monkeypatch, status=0):
    """All but the building of an environment, which scripts/check-install.sh tries."""
    shutil.unpack_archive(archive, place)
    readme = (place / "README.md").read_text()
    monkeypatch.chdir(place / shlex.split(re.search(r"^cd .*", readme, re.MULTILINE)[0])[1])
    command = re.search(r"^simstudy verify .*", readme, re.MULTILINE)[0]
    return cli(*shlex.split(command)[1:], "--workers", "0", status=status)


def test_data_are_listed_and_included_only_when_asked_for(project):
    assert "only listed, with their digests: study/scale.txt" in repr(
        simstudy.archive("out", "a.zip")
    )
    packed = contents("a.zip")
    assert "study/scale.txt" not in packed
    digest = hashlib.sha256(Path("scale.txt").read_bytes()).hexdigest()
    assert packed["data-files.sha256"].decode() == f"{digest}  study/scale.txt\n"
    simstudy.archive("out", "b.zip", data=True)
    assert contents("b.zip").keys() - packed.keys() == {"study/scale.txt"}


def test_only_the_runs_own_files_are_packed_and_held_paths_are_told(project, monkeypatch):
    monkeypatch.setattr("simstudy.publishing.archiving.requirements", requirements)
    for name in (
        "out/cluster/tls.key",
        "out/logs/job.sh",
        "out/store/x.pem",
        "out/mine.txt",
        "x.py",
    ):
        write(project / name, "SECRET")
    edit(
        "means.py",
        "def spread",
        'if 0:\n    study.run(notify="json://me:SECRET@localhost")\ndef spread',
    )
    told = simstudy.archive("out", "a.zip")
    packed = contents("a.zip")
    assert [name for name in packed if b"SECRET" in packed[name]] == []
    assert "SECRET" not in repr(told)
    assert {
        "study/out/tables/bias.docx",
        "study/out/summary.nc",
        "study/helper.py",
    } <= packed.keys()
    ours = ["README.md", "requirements.txt", "study/out/store/manifest.json"]
    assert b"numpy==" in packed["requirements.txt"]
    for place in (project, sys.prefix, Path(simstudy.__file__).parents[1], "://"):
        assert [name for name in ours if str(place).encode() in packed[name]] == []
    assert any(each.startswith("tracebacks") and "means.py" in each for each in told.paths)


def test_refusals(project):
    write(project / "mine.zip", "mine")
    with pytest.raises(simstudy.InputError, match="exists already"):
        simstudy.archive("out", "mine.zip")
    assert Path("mine.zip").read_text() == "mine"
    with pytest.raises(simstudy.InputError, match=r"end in \.zip"):
        simstudy.archive("out", "a.tar")
    edit("means.py", "draw.mean()", "draw.max()")
    with pytest.raises(simstudy.InputError, match="average changed"):
        simstudy.archive("out", "a.zip")
    assert not Path("a.zip").exists()


def test_a_scattered_project_verifies_with_the_original_gone(here, monkeypatch):
    home = here / "original"
    write(home / "code/design.toml", 'study = "model.py"\nseed = 1\ncases = "cases.csv"\n')
    write(home / "code/cases.csv", "n\n3\n5\n")
    write(home / "code/tools/__init__.py", "")
    write(home / "code/tools/outer.py", "from .inner import SHIFT\n")
    write(home / "code/tools/inner.py", "SHIFT = 1\n")
    write(home / "code/tools/unused.py", "")
    write(home / "code/by_name.py", "VALUE = 2\n")
    write(home / "code/for_a_measure.py", "top = max\n")
    write(home / "lib/beside.py", "VALUE = 3\n")
    write(here / "on_the_path/far.py", "VALUE = 4\n")
    write(home / "data/at load.txt", "5\n")
    write(home / "data/in_call.txt", "6\n")
    write(
        home / "code/model.py",
        """
        import importlib, pathlib, sys
        import far, simstudy
        sys.path.insert(0, str(pathlib.Path(__file__).parents[1] / "lib"))
        import beside

        named = importlib.import_module("by_" + "name")
        LOADED = int(pathlib.Path("data", "at load" + ".txt").read_text())
        study = simstudy.Study("scattered", grid={"n": [1]})

        @study.method
        def total(rng, n):
            from tools import outer
            read = int(pathlib.Path("data/in_call.txt").read_text())
            known = outer.SHIFT + named.VALUE + beside.VALUE + far.VALUE + LOADED + read
            return {"x": n * rng.random() + known}

        def highest(x):
            import for_a_measure
            return for_a_measure.top(x)

        study.measure("highest", highest)
        """,
    )
    monkeypatch.chdir(home)
    with monkeypatch.context() as patch:
        patch.syspath_prepend(here / "on_the_path")
        simstudy.load("code/design.toml").run(5, workers=0, out=here / "far out")
    # In new processes, which have imported none of the modules yet.
    cli("archive", here / "far out", here / "a.zip", "--data", PYTHONPATH=str(here / "on_the_path"))
    names = contents(here / "a.zip").keys()
    assert {"study/data/at load.txt", "study/lib/beside.py", "study/code/far.py"} <= names
    assert "study/code/tools/unused.py" not in names
    assert b"cases.csv" not in contents(here / "a.zip")["data-files.sha256"]
    monkeypatch.chdir(here)
    for name in ("original", "on_the_path", "far out"):
        shutil.rmtree(here / name)
    said = follow_the_readme(here / "a.zip", here / "unpacked", monkeypatch)
    assert "10 of 10 recomputed" in said
    assert "Edited" not in said


@pytest.mark.parametrize(
    ("working", "data", "typed"),
    [
        (".", "code/x.txt", 'Path("code/x.txt")'),
        ("code", "data/x.txt", 'Path("../data/x.txt")'),
        ("code", "data/x.txt", 'Path(__file__).parents[1] / "data" / "x.txt"'),
    ],
)
def test_data_are_found_again_however_their_path_is_typed(
    here, quick, monkeypatch, working, data, typed
):
    write(here / "first" / data, "5")
    text = f"""
        from pathlib import Path
        import simstudy
        study = simstudy.Study("paths", seed=1, replications=2)

        @study.method
        def read(rng):
            return {{"x": rng.random() + int(({typed}).read_text())}}
        """
    file = write(here / "first/code/model.py", text)
    monkeypatch.chdir(here / "first" / working)
    simstudy.load(file).run(out="out", workers=0)
    assert simstudy.archive("out", here / "a.zip", data=True).remarks == []
    shutil.unpack_archive(here / "a.zip", here / "second")
    monkeypatch.chdir(here / "second/study" / working)
    shutil.rmtree(here / "first")
    assert verify().verdict == "agrees"


def test_data_at_an_absolute_path_are_told_and_their_path_is_not_added(
    project, quick, tmp_path_factory
):
    far = write(tmp_path_factory.mktemp("far") / "scale.txt", "3")
    run(STUDY.replace('Path(__file__).parent / "scale.txt"', repr(str(far))), "other")
    told = simstudy.archive("other", "a.zip")
    assert told.data == {"other-data/1/scale.txt": False}
    assert "by an absolute path" in told.remarks[0]
    assert f"the study's code: {far}" in told.paths
    assert far.parent.name.encode() not in contents("a.zip")["data-files.sha256"]


@pytest.mark.parametrize(("program", "n_told"), [("/usr/bin/env python", 0), ("/home/me/py", 1)])
def test_a_shebang_is_told_only_if_it_is_the_authors_own(store_alone, program, n_told):
    script = write(Path("script.py"), f"#!{program}")
    told = paths_held(Store(Path("out")), [script])
    assert sum(each.startswith("the study's code") for each in told) == n_told


def test_a_bundled_study(quick):
    simstudy.load("ttest").run(1000, out="out", workers=0)
    simstudy.archive("out", "a.zip")
    shutil.unpack_archive("a.zip", "unpacked")
    assert verify("unpacked/study/results/out", 2).verdict == "agrees"
    edit(
        "out/store/manifest.json",
        str(simstudy.open("out").study_file),
        "/gone/conditions/ttest.toml",
    )
    assert verify("out", 2).verdict == "agrees"


def test_the_readme_reruns_to_the_same_precision(quick):
    text = """
        import simstudy
        study = simstudy.Study("sized", grid={"scale": [1, 2]})
        study.method(lambda rng, scale: {"x": rng.normal(0, scale)}, name="draw")
        study.measure("mean", simstudy.measures.mean("x"))
        """
    counts = run(text, mcse={"mean": 0.15}, min_replications=50).status["n_done"].tolist()
    simstudy.archive("out", "a.zip")
    readme = contents("a.zip")["README.md"].decode()
    command = re.search(r"^simstudy (run .*)", readme, re.MULTILINE)[1]
    assert main([*shlex.split(command), "--workers", "0"]) == 0
    assert counts[0] < counts[1]
    assert simstudy.open("rerun").status["n_done"].tolist() == counts


def test_simstudy_is_carried_and_never_named():
    text, wheels = requirements(["statsmodels"])
    name = f"packages/simstudy-{simstudy.__version__}-py3-none-any.whl"
    assert [line for line in text.splitlines() if "simstudy" in line] == [f"./{name}"]
    for package in ("numpy", "statsmodels", "patsy", "formulaic"):
        assert f"{package}=={metadata.version(package)}" in text.splitlines()
    packed = contents(io.BytesIO(wheels[name]))
    assert packed["simstudy/study.py"] == Path(sys.modules["simstudy.study"].__file__).read_bytes()
    assert {"simstudy/conditions/ttest.toml", "simstudy/r/main.R"} <= packed.keys()
    assert "simstudy/report/templates/page.css" in packed


def test_a_package_from_git_is_carried_without_its_address(here, monkeypatch):
    about = here / "site-packages/private_tool-1.2.dist-info"
    write(about / "METADATA", "Metadata-Version: 2.1\nName: private-tool\nVersion: 1.2\n")
    write(about / "WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
    write(about / "direct_url.json", '{"url": "https://me:SECRET@localhost/tool.git"}')
    write(about.parent / "private_tool.py", "VALUE = 1\n")
    listed = [path.relative_to(about.parent) for path in about.parent.rglob("*") if path.is_file()]
    write(about / "RECORD", "".join(f"{path.as_posix()},,\n" for path in listed))
    monkeypatch.syspath_prepend(about.parent)
    text, wheels = requirements(["private_tool"])
    name = "packages/private_tool-1.2-py3-none-any.whl"
    assert [line for line in text.splitlines() if "private" in line] == [f"./{name}"]
    packed = contents(io.BytesIO(wheels[name]))
    assert packed["private_tool.py"] == b"VALUE = 1\n"
    assert b"SECRET" not in b"".join(packed.values())
