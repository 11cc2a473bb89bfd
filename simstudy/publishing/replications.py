"""Recompute a sample of stored replications, spread over all cells."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, zip_longest

from simstudy.console import say
from simstudy.design.cells import Cell
from simstudy.engine.reuse.rechecking import Difference, Rechecker, Verdict
from simstudy.engine.reuse.sampling import (
    NEVER_REPLAYED,
    Claim,
    Sampler,
    StoredBlock,
    in_turn,
)
from simstudy.engine.schedule.progress import duration
from simstudy.options import Options
from simstudy.publishing.subject import Subject
from simstudy.publishing.verification import Verification
from simstudy.runner import Runner
from simstudy.store.columns import read_notes
from simstudy.words import first_few

# An edit may show in only a few replications.
_USUAL_SAMPLE, _SAMPLE_AFTER_AN_EDIT = 1000, 20_000
USUAL_SECONDS = 60.0


class Recomputation:
    """The replays of one subject.

    Attributes
    ----------
    excused
        For methods that nobody has edited, the differences in rows from another platform.
    unsteady
        The outputs that do not repeat themselves.
    """

    def __init__(self, subject: Subject, options: Options, found: Verification) -> None:
        self._subject, self._found = subject, found
        self._program = subject.blueprint.design.program
        self._runner = Runner(
            subject.blueprint, subject.manifest.replications, subject.store, options
        )
        self.versions = self._runner.workers.versions
        self.excused: dict[str, list[Difference]] = {}
        self.unsteady: set[str] = set()
        self.cpus: set[str] = set()
        self._claims: dict[str, list[Claim]] = {}
        self._counts: dict[Cell, int] = {}  # By today's cells.
        for cell, job in subject.jobs.items():
            size = self._program.block_size(cell.method)
            # A batch is stored whole, even where the folder shows only its start.
            if spans := subject.store.spans(cell, 0, -(-subject.counts[cell] // size) * size):
                self._claims.setdefault(cell.method, []).append(Claim(job, spans))
                self._counts[job.cell] = subject.counts[cell]

    @property
    def seconds_for_one_of_each(self) -> float:
        """What it took the run to compute one replication of every cell."""
        return sum(
            self._cost(claim) / self._program.block_size(method)
            for method, claims in self._claims.items()
            for claim in claims
        )

    def run(self, sample: int | None) -> None:
        subject, found = self._subject, self._found
        chosen = self._choose(sample)
        seconds = sum(self._cost(block.claim) for block in chain(*chosen.values()))
        if seconds > 2 * USUAL_SECONDS:
            say(
                f"Recomputing a sample that took {duration(seconds)} of core time in the run. "
                "--sample N sets its size."
            )
        verdicts = {}
        unedited = {job.cell: cell for cell, job in subject.jobs.items()}
        with self._runner as runner:
            for method, blocks in chosen.items():
                rechecker = Rechecker(
                    subject.blueprint.design,
                    subject.store,
                    runner.dispatcher,
                    method,
                    outputs_only=bool(subject.edits),
                    unedited=unedited,
                )
                rechecker.replay(blocks, to_the_end=True)
                verdicts[method] = rechecker.verdict
        # A call that lacks its data has recomputed nothing, and so has shown no difference.
        without_data = {m: v for m, v in verdicts.items() if self._lacks_data(m, v)}
        self._ask_for_data(without_data)
        self._account([v for method, v in verdicts.items() if method not in without_data])
        self.cpus = {cpu for verdict in verdicts.values() for cpu in verdict.present_cpus}
        if not any(verdict.compared for verdict in verdicts.values()):
            found.obstacles.append("no replication was recomputed, as the study has none stored.")
        for method, verdict in verdicts.items():
            if method not in without_data:
                self._judge(method, verdict)
        for method in subject.strangers:
            found.differences.append(
                f'the folder has results of "{method}" under settings that the study does not give '
                "it. A method, a level, a constant or a default has changed since the run."
            )

    def _choose(self, sample: int | None) -> dict[str, list[StoredBlock]]:
        """By method: a block of each cell in turn, until the sample is large or slow enough."""
        by_method = [self._blocks_of_each_cell(method) for method in self._claims]
        cells = [cell for turn in zip_longest(*by_method) for cell in turn if cell is not None]
        if sample is None:
            wanted = _SAMPLE_AFTER_AN_EDIT if self._subject.edits else _USUAL_SAMPLE
            fewest_blocks, most_seconds = len(cells), USUAL_SECONDS
        else:
            wanted, fewest_blocks, most_seconds = sample, len(by_method), math.inf
        chosen: dict[str, list[StoredBlock]] = {method: [] for method in self._claims}
        n_rows, seconds = 0, 0.0
        for n_blocks, block in enumerate(in_turn(cells), 1):
            chosen[block.claim.job.cell.method].append(block)
            n_rows += self._n_shown(block)
            seconds += self._cost(block.claim)
            if n_blocks >= fewest_blocks and (n_rows >= wanted or seconds >= most_seconds):
                break
        return chosen

    def _blocks_of_each_cell(self, method: str) -> list[Iterator[StoredBlock]]:
        """Those that succeeded and those that failed, by turns."""
        sampler = Sampler(self._claims[method], self._program.block_size(method), None)
        return list(map(in_turn, zip(sampler.successes(), sampler.failures(), strict=True)))

    def _n_shown(self, block: StoredBlock) -> int:
        """How many of a block's replications the folder shows."""
        return min(block.span.stop, self._counts[block.claim.job.cell]) - block.span.start

    def _cost(self, claim: Claim) -> float:
        return claim.seconds(self._program.block_size(claim.job.cell.method))

    def _account(self, verdicts: Sequence[Verdict]) -> None:
        subject, found = self._subject, self._found
        blocks = [block for verdict in verdicts for block in verdict.compared]
        n_done = sum(map(self._n_shown, blocks))
        shown = list(chain(*subject.spans.values()))
        n_stored = sum(span.stop - span.start for span in shown)
        differing = [each for v in verdicts for each in (*v.differences, *v.other_cpu)]
        largest = max(
            (gap for v in verdicts for name, gap in v.largest.items() if name not in v.unsteady),
            default=0.0,
        )
        found.n_recomputed += n_done
        found.n_stored += n_stored
        found.largest_difference = max(found.largest_difference, largest)
        if not blocks:
            return
        count = f"{len(differing):,} of the {len(blocks):,} calls" if differing else "None"
        outcome = f"{count} differed beyond rounding"
        if largest or not differing:  # A call that now fails has no value to compare.
            outcome += f"; the largest difference in a value is {largest:.2g}"
        title = "Replications"
        if subject.asked:  # The folder may hold both.
            title += " of the search" if subject.search else " of the run"
        found.checked.append(
            f"{title}: {n_done:,} of {n_stored:,} recomputed, {self._spread(blocks)}. {outcome}."
        )
        n_lost = sum(len(at) for _, at, note in read_notes(shown) if note.error in NEVER_REPLAYED)
        if n_lost:
            found.left_out.append(f"{n_lost:,} replication(s) stored as a timeout or a crash")

    def _spread(self, blocks: Sequence[StoredBlock]) -> str:
        manifest = self._subject.manifest
        met = {block.claim.job.cell[:2] for block in blocks}
        cells = (method.cells for method in manifest.methods.values())
        n_conditions = sum(
            any(cell and cell[:2] in met for cell in own) for own in zip(*cells, strict=True)
        )
        n_methods = len({method for method, _ in met}.intersection(manifest.visible))
        places = "points" if self._subject.search else "conditions"
        return (
            f"in {n_conditions:,} of {len(manifest):,} {places} and {n_methods:,} of "
            f"{len(manifest.visible):,} methods"
        )

    def _judge(self, method: str, verdict: Verdict) -> None:
        subject, found = self._subject, self._found
        differing = [*verdict.differences, *verdict.other_cpu]
        unexplained = [each for each in verdict.differences if not self._has_moved(each)]
        edit = subject.edits.get(method)
        self.unsteady |= verdict.unsteady
        if verdict.unsteady:
            names = first_few(sorted(verdict.unsteady))
            found.left_out.append(f'what does not repeat from call to call in "{method}" ({names})')
        if differing and not edit and not unexplained:
            self.excused[method] = differing
        elif differing:
            why = f" Since the run, {edit}." if edit else ""
            first = (unexplained or differing)[0]
            more = f", and {len(differing) - 1:,} more differ" if len(differing) > 1 else ""
            found.differences.append(f'"{method}": {first.text}{more}.{why}')
        elif not verdict.compared or (verdict.unsteady and not verdict.steady):
            found.obstacles.append(f'"{method}" has no result that can be repeated.')
        elif edit:
            found.checked.append(
                f'Edited: "{method}" is not as it was run ({edit}). The sample shows no effect.'
            )

    def _lacks_data(self, method: str, verdict: Verdict) -> bool:
        """Whether a file that is not there explains why a method's replays differ."""
        if not (verdict.differences or verdict.other_cpu):
            return False
        is_lost = verdict.not_found and method not in self._subject.edits
        return bool(is_lost or self._missing_files(method))

    def _missing_files(self, method: str) -> set[str]:
        subject, folder = self._subject, self._program.folder
        cells = (cell for cell in subject.jobs if cell.method == method)
        read = {name for cell in cells for name in subject.store.files_read(cell)}
        return {folder.from_here(name) for name in read if not folder.locate(name).is_file()}

    def _ask_for_data(self, verdicts: Mapping[str, Verdict]) -> None:
        """Name each file once, however many methods rest on it."""
        missing, errors = set[str](), set[str | None]()
        for method, verdict in verdicts.items():
            if files := self._missing_files(method):
                missing |= files
            else:
                errors.add(verdict.not_found)
        if missing:
            verb, it = ("is", "it") if len(missing) == 1 else ("are", "them")
            self._found.add_obstacle(
                f"the study needs {first_few(sorted(missing))}, which {verb} missing. Ask the "
                f"author for {it}."
            )
        for error in sorted(filter(None, errors)):
            self._found.add_obstacle(
                f"the study cannot find a file ({error}). Run this in the folder that the study "
                "was run in."
            )

    def _has_moved(self, difference: Difference) -> bool:
        """Whether it is a difference of value, in rows that other libraries computed."""
        return difference.span is not None and any(
            _may_draw_otherwise(name, then, self.versions.get(name, then))
            for record in self._subject.store.records
            if record.writer == difference.span.segment.writer
            for name, then in record.versions.items()
        )


def _may_draw_otherwise(library: str, then: str, now: str) -> bool:
    """Our own releases keep their draws, and so do Python's bug fixes."""
    if library == "python":
        return then.split(".")[:2] != now.split(".")[:2]
    return library != "simstudy" and then != now
