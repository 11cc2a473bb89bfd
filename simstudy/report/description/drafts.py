"""A folder's methods.md, which its author may edit, and which is replaced only if nobody has."""

from contextlib import suppress
from pathlib import Path

from simstudy.atomic import replacing
from simstudy.design.digest import bytes_digest
from simstudy.errors import InputError

DRAFT, NEWER_DRAFT = "methods.md", "methods.new.md"
_STAMP = "store/methods.stamp"  # The digests of the drafts that were written, the latest last.
_DRAFTS_REMEMBERED = 20


def write_draft(folder: Path, text: str) -> list[str]:
    """Write the draft where it replaces nobody's work. Returns what was left out, and why."""
    content, written = text.encode(), _digests(folder)
    latest = bytes_digest(content)
    free = [name for name in (DRAFT, NEWER_DRAFT) if _is_free(folder / name, [*written, latest])]
    is_news = written[-1:] != [latest]
    kept = f"the new draft of {folder / DRAFT}, as that file has been edited or is your own."
    if not free:
        return [f"{kept} So has {NEWER_DRAFT}: move one, to get the draft."] if is_news else []
    if free[0] == NEWER_DRAFT and not is_news:
        return []  # The author has had this very draft.
    if is_news:  # Before the draft, so that a crash leaves none of ours looking edited.
        with replacing(folder / _STAMP) as partial:
            partial.write_text("\n".join([*written[-_DRAFTS_REMEMBERED:], latest]), "utf-8")
    if _digest_of(folder / free[0]) != latest:
        with replacing(folder / free[0]) as partial:
            partial.write_bytes(content)
    for superseded in free[1:]:
        (folder / superseded).unlink(missing_ok=True)
    return [] if free[0] == DRAFT else [f"{kept} It is in {NEWER_DRAFT} instead."]


def check_not_edited(path: Path, folder: Path) -> None:
    """Refuse to save over one of the folder's drafts that holds an author's work."""
    for own in (folder / DRAFT, folder / NEWER_DRAFT):
        is_same = path.exists() and own.exists() and path.samefile(own)
        if is_same and not _is_free(own, _digests(folder)):
            raise InputError(f"{path} has been edited. Move it first, or choose another name.")


def _digests(folder: Path) -> list[str]:
    with suppress(OSError, ValueError):
        return (folder / _STAMP).read_text("utf-8").split()
    return []


def _is_free(path: Path, ours: list[str]) -> bool:
    return not path.is_symlink() and (not path.exists() or _digest_of(path) in ours)


def _digest_of(path: Path) -> str | None:
    with suppress(OSError):
        return bytes_digest(path.read_bytes().replace(b"\r\n", b"\n"))  # As git may check it out.
    return None
