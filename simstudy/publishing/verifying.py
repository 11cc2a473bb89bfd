"""`verify`: check a folder's store, replications, summary and tables against its study."""

from collections.abc import Sequence
from pathlib import Path

from simstudy.errors import InputError, whole_number
from simstudy.loading import load_each
from simstudy.options import Folder, Options
from simstudy.publishing.caches import leaving_no_caches
from simstudy.publishing.outputs import check_run_outputs, has_run_outputs, other_files
from simstudy.publishing.replications import Recomputation
from simstudy.publishing.subject import (
    Chosen,
    Subject,
    choose_subject,
    find_study_file,
    shown_by,
)
from simstudy.publishing.verification import Verification
from simstudy.solving.asked import read_question
from simstudy.store.manifest import Manifest
from simstudy.store.provenance import describe_moves
from simstudy.store.store import Store
from simstudy.study import Study
from simstudy.version import VERSION
from simstudy.words import first_few

_LARGEST_SAMPLE = 10**12


def verify(
    folder: Folder,
    sample: int | None = None,
    *,
    study: Study | Folder | None = None,
    workers: int | None = None,
) -> Verification:
    """Recompute some of a folder's replications, its summary and its tables, and compare.

    It runs the study's code, and writes nothing.

    Parameters
    ----------
    sample
        How many replications to recompute. By default about 1,000, and one at least of each
        method in each condition.
    study
        The study or its file, if it has moved or was made in a notebook.
    workers
        As for `Study.run`.
    """
    if sample is not None:
        sample = whole_number("sample", sample, 1, _LARGEST_SAMPLE)
    (options := Options(workers=workers)).check()
    store = Store(Path(folder))
    manifest = store.read_manifest()
    if not isinstance(study, Study):
        study = find_study_file(manifest, study)
    file = study.file if isinstance(study, Study) else study
    source = Path(file).name if file else "a study in memory"
    found = Verification(
        f'simstudy {VERSION} checked "{manifest.name}" in {folder} against {source}, with the '
        f"seed {manifest.seed}."
    )
    with leaving_no_caches(store.scan()):
        _check_segments(store, found)
        if (chosen := _load(store, manifest, study, found)) is None:
            return found
        subjects, settled = _check_outputs(chosen, found)
        if any(record.discarded for record in store.records) and workers is None:
            options = options.in_one_sandbox()  # Its workers would share a scratch file.
        replays = [_check_replications(each, sample, options, found) for each in subjects]
    found.checked.append(_describe_platform(subjects, replays[0]))
    if others := other_files(store.folder.parent, settled):
        found.left_out.append(first_few(sorted(others, key=lambda name: "figures/" in name)))
    return found


def _load(
    store: Store, manifest: Manifest, study: Study | Folder, found: Verification
) -> Chosen | None:
    """None if the study reads a file as it loads, and that is not there."""
    if isinstance(study, Study):
        return Chosen(study, shown_by(store, manifest, study, read_question(store)), is_first=True)
    try:
        return choose_subject(store, manifest, load_each(study))
    except InputError as error:
        if not isinstance(missing := error.__cause__, FileNotFoundError):
            raise
    found.obstacles.append(
        f"the study needs {missing.filename or missing}, which is missing. Ask the author for it, "
        "or run this in the folder that the study was run in."
    )
    return None


def _check_segments(store: Store, found: Verification) -> None:
    damaged = store.leave_out_damaged()
    found.differences += [f"the segment {path.name} is damaged or altered." for path in damaged]
    if store.segments:
        found.checked.append(f"Store: {len(store.segments):,} segment(s) match their digests.")


def _check_outputs(chosen: Chosen, found: Verification) -> tuple[list[Subject], set[str]]:
    """Of a run and of a search. Returns the results behind them, and the files dealt with."""
    study, subject = chosen.study, chosen.subject
    subjects, settled, asked = [subject], set[str](), subject.asked
    if has_run_outputs(subject.store.folder.parent):
        settled |= check_run_outputs(subject, found)
    elif asked is None:
        found.left_out.append("a summary or tables, as the folder has none")
    if asked is not None:
        from simstudy.publishing.solutions import check_solution

        tried, files = check_solution(subject.store, study, asked, found)
        settled |= files
        if tried is not None and not tried.manifest.conditions.same_as(subject.manifest.conditions):
            subjects.append(tried)
    _describe_coverage(subject, study if asked is None else None, found)
    return subjects, settled


def _check_replications(
    subject: Subject, sample: int | None, options: Options, found: Verification
) -> Recomputation:
    replays = Recomputation(subject, options, found)
    replays.run(sample)
    if replays.excused:
        from simstudy.publishing.other_draws import compare_summaries

        compare_summaries(subject, replays, sample, options, found)
    return replays


def _describe_coverage(subject: Subject, study: Study | None, found: Verification) -> None:
    """Say what the folder lacks of its own design, and of the study's."""
    manifest = subject.manifest
    if lacking := subject.lacking:
        found.is_finished = False
        found.checked.append(
            f"The run is UNFINISHED: it lacks {lacking.total():,} of "
            f"{sum(subject.counts.values()):,} replications, of {first_few(list(lacking))}."
        )
    if methods := [m for m in subject.blueprint.design.visible if m not in manifest.methods]:
        found.left_out.append(f"methods of the study that the folder lacks ({first_few(methods)})")
    if study is not None and subject.is_aligned:
        n_more = len(manifest.conditions.union(study._declared.grid.conditions)[0]) - len(manifest)
        if n_more:
            found.left_out.append(f"{n_more:,} condition(s) of the study that the folder lacks")


def _describe_platform(subjects: Sequence[Subject], replays: Recomputation) -> str:
    records = [record for subject in subjects for record in subject.records]
    if moves := describe_moves(records, replays.versions):
        libraries = f"Versions that differ from the run's: {moves}"
    else:
        libraries = "Versions: as in the run" if records else "Versions: not on record"
    writers = {record.writer for record in records}
    then, now = subjects[0].store.platforms(writers), sorted(replays.cpus)
    if not now:
        return f"{libraries}."
    if then == now:
        return f"{libraries}. Platform: as in the run ({now[0]})."
    then = then or sorted({f"{record.platform}, CPU not recorded" for record in records})
    return f"{libraries}. Platform: {'; '.join(then)} in the run, and {'; '.join(now)} here."
