"""Make a folder's summary, tables and figures again elsewhere, and compare them with its own."""

import base64
import copy
import json
from functools import cached_property
from pathlib import Path

import xarray as xr

from simstudy.errors import InputError
from simstudy.publishing.contents import COMPARABLE, difference_between
from simstudy.publishing.subject import Subject
from simstudy.publishing.verification import Verification
from simstudy.report.description.drafts import DRAFT
from simstudy.report.figures.tools import noted_tools
from simstudy.report.folder import REPORT, OutputFolder
from simstudy.report.outputs import run_folder
from simstudy.results import Results
from simstudy.scratch import scratch_folder
from simstudy.store.manifest import Manifest
from simstudy.store.store import Store
from simstudy.summary.stored import Stored
from simstudy.words import first_few

_FOLDERS = {"tables/": "table file(s)", "figures/": "figure file(s)"}


class Recomputed(Results):
    """Results that take nothing from the saved summary."""

    @property
    def stored(self) -> Stored:
        return self._stored

    @cached_property
    def _saved_summary(self) -> None:
        return None

    @cached_property
    def _saved_custom_values(self) -> dict[str, xr.DataArray]:
        return {}


def recorded_outputs(folder: Path, command: str) -> set[str]:
    """The files that a command is on record as having written in a folder."""
    return (run_folder(folder) if command == "run" else OutputFolder(folder, command)).earlier


def has_run_outputs(folder: Path) -> bool:
    summaries = (folder / name for name in ("summary.nc", "summary.csv"))
    return bool(recorded_outputs(folder, "run")) or any(map(Path.exists, summaries))


def as_known_to(page: str, store: Store) -> Store:
    """The store without the records of later runs than the last that one of its pages lists.

    A run and a search may share a folder, and neither writes the other's page again.
    """
    path = store.folder.parent / page
    text = path.read_bytes() if path.is_file() else b""
    listed = [k for k, each in enumerate(store.records) if f"({each.writer})".encode() in text]
    earlier = copy.copy(store)
    if listed:
        earlier.records = store.records[: listed[-1] + 1]
    return earlier


def check_run_outputs(subject: Subject, found: Verification) -> set[str]:
    """Returns the names of the files that it has dealt with."""
    manifest, reported = subject.today or subject.manifest, subject.as_reported
    part, settled = _made_again(subject, manifest)
    if subject.today is None:
        found.obstacles.append("the study's measures, since its design is not the folder's.")
    elif dropped := subject.dropped_measures:
        found.checked.append(f"Edited: the study no longer declares {first_few(dropped)}.")
    # `report --study` writes outputs by declarations that the folder does not keep.
    if reported is not None and _declarations(reported) != _declarations(manifest):
        other, its_settled = _made_again(subject, reported)
        has_its_summary = not any(each.startswith("summary.") for each in other.differences)
        n_same = len(settled) - len(part.differences)
        if has_its_summary and len(its_settled) - len(other.differences) > n_same:
            part, settled = other, its_settled
    if part.differences and _was_cut_short(subject):
        part.differences.clear()
        part.obstacles.append(
            "the summary and the tables, as the last run stopped before it wrote them. Finish the "
            "run, or write them with `simstudy report`."
        )
    found.include(part)
    return settled


def _declarations(manifest: Manifest) -> str:
    return json.dumps([manifest.measures, manifest.tables, manifest.figures])


def _made_again(subject: Subject, manifest: Manifest) -> tuple[Verification, set[str]]:
    """How a folder's outputs compare with those that a manifest gives, and which files that is."""
    part = Verification("")
    functions = subject.blueprint.binding.functions if subject.today else None
    results = Recomputed(manifest, as_known_to(REPORT, subject.store), functions)
    with scratch_folder() as scratch:
        results.folder = scratch
        (results.folder / "store").mkdir()
        try:
            results.report()
        except InputError as error:
            part.obstacles.append(f"the summary and the tables. {error}")
            return part, set()
        return part, compare_outputs(subject.store.folder.parent, results.folder, "run", part)


def _was_cut_short(subject: Subject) -> bool:
    records = subject.store.records
    if not records or records[-1].finished:
        return False
    return Results(subject.manifest, subject.store)._saved_summary is None


def compare_outputs(folder: Path, remade: Path, command: str, found: Verification) -> set[str]:
    """Compare a command's files with those made again, and return the names that are dealt with."""
    recorded, made = recorded_outputs(folder, command), recorded_outputs(remade, command)
    # 0.1.0 listed its files elsewhere. The wording and the decimals of its tables were different.
    is_early = bool(recorded) and not OutputFolder(folder, command).earlier
    present = {name for name in made | recorded if (folder / name).is_file()}
    expected = recorded | {name for name in made if name.endswith(COMPARABLE) and not is_early}
    found.differences += [f"{name} is missing." for name in sorted(expected - present)]
    same, redrawn, settled = [], [], made & present
    for name in sorted(settled):
        ours, theirs = remade / name, folder / name
        if ours.read_bytes() == theirs.read_bytes():
            same.append(name)
        elif name.startswith("figures/"):
            redrawn.append(name)
        elif not name.endswith(COMPARABLE):
            settled.remove(name)
        elif difference := difference_between(theirs, ours, numbers_only=is_early):
            found.differences.append(f"{name}: {difference}.")
        else:
            same.append(name)
    # The draft is the author's to edit or to remove, so it is never a difference.
    drafts = (folder / DRAFT, remade / DRAFT)
    if all(map(Path.is_file, drafts)) and drafts[0].read_bytes() == drafts[1].read_bytes():
        same.insert(0, DRAFT)
        settled.add(DRAFT)
    if same:
        what = "numbers" if is_early else "content"
        found.checked.append(f"Made again from the store, with the same {what}: {_in_brief(same)}.")
    if redrawn:
        pages = [folder / name for name in settled if name.endswith(".html")]
        shown = [name for name in redrawn if any(_shows(page, remade / name) for page in pages)]
        tools = noted_tools(folder, command), noted_tools(remade, command)
        _judge_figures(redrawn, shown, *tools, found)
    return settled


def _shows(page: Path, image: Path) -> bool:
    return base64.b64encode(image.read_bytes()) in page.read_bytes()


def _judge_figures(
    names: list[str],
    shown: list[str],
    then: dict[str, str],
    now: dict[str, str],
    found: Verification,
) -> None:
    """Figures that come out otherwise have been changed, unless other tools drew them.

    The folder's own page has those in `shown` just as they come out here, so for them the tools
    make no difference.
    """
    changed = names if then == now else shown
    found.differences += [f"{name} is not the figure that the store gives." for name in changed]
    if unsure := [name for name in names if name not in changed]:
        moved = first_few(tool for tool in now if then.get(tool) != now[tool])
        why = f"these differ here: {moved}" if then else "those are not on record"
        found.left_out.append(
            f"{first_few(unsure)}, which only the tools of the run draw alike ({why})"
        )


def _in_brief(names: list[str]) -> str:
    parts = [name for name in names if "/" not in name]
    for start, kind in _FOLDERS.items():
        if count := sum(name.startswith(start) for name in names):
            parts.append(f"{count:,} {kind}")
    return ", ".join(parts)


def other_files(folder: Path, settled: set[str]) -> list[str]:
    """What a reader would take for results, and nothing has vouched for."""
    paths = [path for pattern in ("*", "tables/*", "figures/*") for path in folder.glob(pattern)]
    names = {path.relative_to(folder).as_posix() for path in paths if path.is_file()}
    return sorted(name for name in names - settled if not name.startswith("."))
