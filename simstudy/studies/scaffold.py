"""Copy a bundled study, for a user to edit."""

import re
import tomllib
from importlib.util import find_spec
from pathlib import Path

from simstudy.errors import InputError, suggest
from simstudy.loading import bundled


def copy_study(source: str, name: Path) -> tuple[Path, Path]:
    """Write NAME.py and NAME.toml, and return their paths."""
    if source not in bundled():
        raise InputError(f'There is no bundled study "{source}". {suggest(source, bundled())}')
    stem = name.stem if name.suffix in (".py", ".toml") else name.name
    if not re.fullmatch(r"\w[\w .-]*", stem):
        raise InputError(f'"{stem}" cannot name a study. Use letters, digits, _ and -.')
    # The study's folder comes first when it imports, so such a file would replace the package.
    if (
        stem.isidentifier()
        and (spec := find_spec(stem))
        and spec.origin
        and Path(spec.origin).parent != name.parent.absolute()
    ):
        raise InputError(f'"{stem}" is also the name of a Python package. Choose another.')
    code_path, conditions_path = name.with_name(f"{stem}.py"), name.with_name(f"{stem}.toml")
    for path in (code_path, conditions_path):
        if path.exists():
            raise InputError(f"{path} exists already. Choose another name, or move it.")

    conditions = bundled()[source].read_text(encoding="utf-8")
    module = tomllib.loads(conditions)["study"]
    origin = bundled()[source].parent / module
    if not module.endswith(".py"):
        origin = Path(__file__).parents[2].joinpath(*module.split(".")).with_suffix(".py")
    code = re.sub(
        r'(Study\(\s*)"[^"]*"', rf'\1"{stem}"', origin.read_text(encoding="utf-8"), count=1
    )
    code_path.parent.mkdir(parents=True, exist_ok=True)
    code_path.write_text(code, encoding="utf-8")
    conditions_path.write_text(
        conditions.replace(f'"{module}"', f'"{stem}.py"', 1), encoding="utf-8"
    )
    return code_path, conditions_path
