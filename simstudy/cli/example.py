"""`simstudy example`."""

from importlib.resources import files
from pathlib import Path

from simstudy.errors import InputError


def example(folder: Path = Path(), /) -> None:
    """Copy the simulated example files that the manual uses.

    Parameters
    ----------
    folder
        Where to put them.
    """
    shipped = files("simstudy.applied").joinpath("examples").iterdir()
    contents = {folder / each.name: each.read_bytes() for each in shipped if each.is_file()}
    if folder.is_file():
        raise InputError(f"{folder} is a file. Name a folder.")
    for path, content in contents.items():
        if path.exists() and (path.is_dir() or path.read_bytes() != content):
            raise InputError(f"{path} exists and is not the example. Name another folder.")
    folder.mkdir(parents=True, exist_ok=True)
    for path, content in contents.items():
        path.write_bytes(content)
    print(f"Wrote these files of simulated data to {folder}:")
    print("\n".join(f"  {path.name}" for path in sorted(contents)))
