"""Tell which exported files have been changed since, as an index is when results are added."""

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from simstudy.atomic import replacing
from simstudy.design.digest import file_digest
from simstudy.errors import InputError
from simstudy.words import first_few

_RECORD = ".simstudy-digests.json"


def refuse_if_edited(folder: Path, names: Iterable[str]) -> None:
    """Raise unless each of these files is as an export wrote it, or is gone."""
    known = _read_digests(folder)
    present = (name for name in sorted(names) if (folder / name).is_file())
    if edited := [
        name for name in present if file_digest(folder / name) not in known.get(name, ())
    ]:
        raise InputError(
            f"{folder} holds files that have changed since they were exported: "
            f"{first_few(edited)}. Another export would lose those changes. Move the files out of "
            "the folder, or choose another folder."
        )


def _read_digests(folder: Path) -> dict[str, list[str]]:
    """For each exported file, the digests that it may have: two, if an export was cut short."""
    with suppress(FileNotFoundError, TypeError, ValueError):
        return dict(json.loads((folder / _RECORD).read_bytes()))
    return {}


@contextmanager
def expecting(digests: Mapping[str, str], folder: Path) -> Iterator[None]:
    """Within this, new files come into the folder. Wherever it stops, none passes for edited."""
    known = _read_digests(folder)
    either = {name: [*known.get(name, ()), new] for name, new in digests.items()}
    _write_digests(folder, known | either)
    yield
    _write_digests(folder, known | {name: [new] for name, new in digests.items()})


def _write_digests(folder: Path, digests: Mapping[str, list[str]]) -> None:
    with replacing(folder / _RECORD) as partial:
        partial.write_text(json.dumps(digests, sort_keys=True), encoding="utf-8")
