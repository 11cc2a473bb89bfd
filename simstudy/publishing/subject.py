"""A folder's results, lined up with the study that is said to have made them."""

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from simstudy.blueprint import Blueprint
from simstudy.design.cells import Cell, Design, Job
from simstudy.engine.reuse.changes import Changes
from simstudy.errors import InputError
from simstudy.loading import bundled
from simstudy.options import Folder
from simstudy.solving.asked import Asked, is_of_a_search, read_question
from simstudy.solving.question import Question
from simstudy.store.manifest import Manifest
from simstudy.store.provenance import RunRecord
from simstudy.store.segments import Span
from simstudy.store.store import Store
from simstudy.study import Study
from simstudy.words import first_few


def find_study_file(manifest: Manifest, given: Folder | None) -> Folder:
    """The file that was given, or else the one that the folder names."""
    if given is not None:
        return given
    if manifest.file is None:
        raise InputError(
            "The run had no study file, as in a notebook. Save the study's code in a .py file, and "
            "give that with --study. `simstudy.verify` also takes the study itself, as study=."
        )
    if Path(manifest.file).is_file():
        return manifest.file
    *folders, name = manifest.file.replace("\\", "/").split("/")
    if folders[-1:] == ["conditions"] and name.removesuffix(".toml") in bundled():
        return bundled()[name.removesuffix(".toml")]
    raise InputError(f"The study's file is no longer at {manifest.file}. Give it with --study.")


@dataclass(frozen=True)
class Subject:
    """What a folder shows, and today's blueprint for it.

    Attributes
    ----------
    is_aligned
        Whether the blueprint has just the manifest's conditions, in their order.
    """

    store: Store
    manifest: Manifest
    blueprint: Blueprint
    is_aligned: bool

    @classmethod
    def of(cls, store: Store, manifest: Manifest, blueprint: Blueprint) -> "Subject":
        """A search or a merge may have added conditions that the study's file does not list."""
        design, stored = blueprint.design, manifest.conditions
        if set(design.grid.factors) != set(stored.factors):
            return cls(store, manifest, blueprint, is_aligned=False)
        places = design.grid.conditions.union(stored)[1]
        cases = [
            {name: labels[k] for (name, labels), k in zip(stored.factors.items(), at, strict=True)}
            for at, place in zip(stored.positions.tolist(), places, strict=True)
            if place >= len(design.grid)
        ]
        with suppress(InputError):
            design = design.extended(cases)[0] if cases else design
            grid = replace(design.grid, positions=design.grid.positions[places])
            aligned = replace(blueprint, design=Design(design.program, grid, design.speller))
            aligned.check()
            return cls(store, manifest, aligned, is_aligned=True)
        return cls(store, manifest, blueprint, is_aligned=False)

    @cached_property
    def asked(self) -> Asked | None:
        """The last question that was solved in the folder."""
        return read_question(self.store)

    @property
    def search(self) -> Asked | None:
        """That question, if the manifest's conditions are the points that its search tried."""
        return self.asked if self.asked and is_of_a_search(self.manifest, self.asked) else None

    @cached_property
    def counts(self) -> dict[Cell, int]:
        """The replications that are asked of each stored cell."""
        counts: dict[Cell, int] = {}
        for method in self.manifest.methods.values():
            for cell, count in zip(method.cells, self.manifest.replications.tolist(), strict=True):
                if cell is not None and count:
                    counts[cell] = max(counts.get(cell, 0), count if method.random else 1)
        return counts

    @cached_property
    def spans(self) -> dict[Cell, list[Span]]:
        """The stored replications among those."""
        return {cell: self.store.spans(cell, 0, count) for cell, count in self.counts.items()}

    @cached_property
    def records(self) -> list[RunRecord]:
        """Of the runs that stored them."""
        writers = {span.segment.writer for spans in self.spans.values() for span in spans}
        return [record for record in self.store.records if record.writer in writers]

    @cached_property
    def lacking(self) -> Counter[str]:
        """For each unfinished method, how many replications are not stored."""
        lacking = Counter[str]()
        for cell, count in self.counts.items():
            lacking[cell.method] += count - sum(span.stop - span.start for span in self.spans[cell])
        return +lacking

    @cached_property
    def jobs(self) -> dict[Cell, Job]:
        """For each stored cell, today's job with its method and settings, if there is one."""
        design = self.blueprint.design
        today = {
            cell[:2]: design.job(cell, tuple(position))
            for cells in design.cells.values()
            for cell, position in zip(cells, design.grid.positions.tolist(), strict=True)
            if cell is not None
        }
        return {cell: today[cell[:2]] for cell in self.counts if cell[:2] in today}

    @cached_property
    def edits(self) -> dict[str, str]:
        """For each method whose code or data are not those of the run, what has changed."""
        show = self.blueprint.design.program.folder.from_here
        changes, edits = Changes(self.blueprint.design, self.store, show), {}
        changed_files = set(changes.files())
        for cell, job in self.jobs.items():
            is_known = cell.fingerprint in self.store.fingerprints(job.cell)
            if not is_known and not changes.may_be_harmless(job, cell.fingerprint):
                edits[cell.method] = changes.explain(cell.method, cell.fingerprint)
            elif read := changed_files & self.store.files_read(cell):
                edits[cell.method] = f"{first_few(sorted(map(show, read)))} changed"
        return edits

    @cached_property
    def strangers(self) -> list[str]:
        """The methods with stored results under settings that the study no longer gives them."""
        lost = (cell for cell in self.counts if cell not in self.jobs and self.store.spans(cell))
        return list(dict.fromkeys(cell.method for cell in lost))

    @cached_property
    def dropped_measures(self) -> list[str]:
        """The folder's measures that the study does not declare."""
        return sorted(self.manifest.measures.keys() - self._declared.measures.keys())

    @cached_property
    def today(self) -> Manifest | None:
        """The manifest with the study's own definitions of its measures, if they can be applied."""
        if not self.is_aligned:
            return None
        own, stored = self._declared, self.manifest
        measures = {name: own.measures.get(name, each) for name, each in stored.measures.items()}
        if measures != stored.measures and not own.methods.keys() <= stored.methods.keys():
            return None
        return replace(stored, file=own.file, measures=measures, truths=stored.truths | own.truths)

    @cached_property
    def as_reported(self) -> Manifest | None:
        """With just the study's measures, tables and figures, as `report --study` shows them."""
        with suppress(InputError):
            return self._declared.applied_to(self.manifest)
        return None

    @cached_property
    def _declared(self) -> Manifest:
        """Today's own manifest. Unlike the blueprint, it lists a SimDesign script's Summarise."""
        return self.blueprint.manifest(self.manifest.replications)


class Chosen(NamedTuple):
    """`is_first` is false for a study that `simstudy run` would not reach in its script."""

    study: Study
    subject: Subject
    is_first: bool


def choose_subject(store: Store, manifest: Manifest, studies: Iterable[Study]) -> Chosen:
    """Of the studies that a script runs, or the stages of one, that which made a folder.

    If none fits as it is, one of the folder's name is taken to have been edited.
    """
    asked, names = read_question(store), []
    edited, namesake = None, None
    for study in studies:
        names.append(f'"{study.name}"')
        if study.name == manifest.name:
            namesake = study
        with suppress(InputError):  # An early stage may lack what a search asks of it.
            subject = shown_by(store, manifest, study, asked)
            if subject.strangers or subject.dropped_measures:
                continue
            chosen = Chosen(study, subject, is_first=len(names) == 1)
            if not subject.edits:
                return chosen
            if study is namesake:
                edited = edited or chosen
    if namesake is None:
        raise InputError(
            f'The file gives {first_few(names)}, but the folder holds the study "{manifest.name}". '
            "Put that study in a file of its own, and give it with --study."
        )
    return edited or Chosen(namesake, shown_by(store, manifest, namesake, asked), len(names) == 1)


def posed(study: Study, asked: Asked, store: Store) -> tuple[Question, Blueprint]:
    """A stored question about today's study, and the blueprint that its search starts from."""
    question = asked.question_about(study._declared)
    history = store.history(asked.seed)
    return question, study._at_the_start_of(question)._blueprint(asked.seed, history)


def shown_by(store: Store, manifest: Manifest, study: Study, asked: Asked | None) -> Subject:
    """What the manifest shows: a run, or the conditions that a search has tried."""
    if asked is not None and is_of_a_search(manifest, asked):
        return Subject.of(store, manifest, posed(study, asked, store)[1])
    blueprint = study._blueprint(manifest.seed, store.history(manifest.seed))
    return Subject.of(store, manifest, blueprint)
