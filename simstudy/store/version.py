"""The version of the store's format, which docs/store.md describes."""

from pathlib import Path

from simstudy.errors import InputError

FORMAT = 3


def check_format(found: int, path: Path) -> None:
    if found > FORMAT:
        raise InputError(
            f"{path} is in store format {found}, from a newer simstudy; this version reads formats "
            f"up to {FORMAT}. Upgrade simstudy to open it."
        )
