import tomllib
from pathlib import Path

ROOT = Path(__file__).parent.parent


def test_the_wheel_lists_every_package():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    found = {".".join(p.parent.relative_to(ROOT).parts) for p in ROOT.glob("simstudy/**/*.py")}
    assert found <= set(listed)
