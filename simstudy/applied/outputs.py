"""Keep a command's results from replacing what it read."""

from collections.abc import Iterable
from os import PathLike
from pathlib import Path

from simstudy.errors import InputError


def check_outputs(folder: Path, names: Iterable[str], inputs: Iterable[object]) -> None:
    """Refuse a folder in which one of `names` is one of `inputs`. Only paths among those count."""
    if blocked := [each for each in (folder, *folder.parents) if each.is_file()]:
        raise InputError(f"{blocked[0]} is a file. Give --out a folder.")
    read = [Path(each) for each in inputs if isinstance(each, str | PathLike)]
    for target in (folder / name for name in names):
        if target.exists() and any(path.exists() and target.samefile(path) for path in read):
            raise InputError(f"The results would replace {target}. Give --out another folder.")
