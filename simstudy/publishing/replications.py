"""Recompute a sample of stored replications, spread over all cells."""

import math
from collections.abc import Sequence
from itertools import chain, islice

from simstudy.design.cells import Cell
from simstudy.engine.reuse.rechecking import Difference, Rechecker, Verdict
from simstudy.engine.reuse.sampling import (
    NEVER_REPLAYED,
    Claim,
    Sampler,
    StoredBlock,
    first_of_each,
    in_turn,
)
from simstudy.engine.schedule.progress import duration, say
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
        chosen = {method: self._choose(method, sample) for method in self._claims}
        seconds = sum(self._cost(block.claim) for block in chain(*chosen.values()))
        if seconds > 2 * USUAL_SECONDS:
            say(
                f"Recomputing a sample that took {duration(seconds)} of core time in the run. "
                "--sample N sets its size."
            )
        verdicts = {}
        with self._runner as runner:
            for method, blocks in chosen.items():
                rechecker = Rechecker(
                    subject.blueprint.design,
                    subject.store,
                    runner.dispatcher,
                    method,
                    outputs_only=bool(subject.edits),
                    unedited={job.cell: cell for cell, job in subject.jobs.items()},
                )
                rechecker.replay(blocks, to_the_end=True)
                verdicts[method] = rechecker.verdict
        self._account(list(verdicts.values()))
        for method, verdict in verdicts.items():
            self._judge(method, verdict)
        for method in subject.strangers:
            found.differences.append(
                f'the folder has results of "{method}" under settings that the study does not give '
                "it. A method, a level, a constant or a default has changed since the run."
            )

    def _choose(self, method: str, sample: int | None) -> list[StoredBlock]:
        """A method's share: one block of each cell first, then failures, then evenly."""
        claims, size = self._claims[method], self._program.block_size(method)
        every = list(chain(*self._claims.values()))
        if sample is None:
            wanted = _SAMPLE_AFTER_AN_EDIT if self._subject.edits else _USUAL_SAMPLE
            affordable = USUAL_SECONDS / max(sum(map(self._cost, every)), 1e-9)
            turns = min(wanted / size / len(every), affordable)
            n_blocks = len(claims) * max(1, math.ceil(turns))
        else:
            n_blocks = math.ceil(self._shares(sample)[method] / size)
        sampler = Sampler(claims, size, None)
        successes, failures = sampler.successes(), sampler.failures()
        firsts = first_of_each([chain(*pair) for pair in zip(successes, failures, strict=True)])
        rest = in_turn([in_turn(pair) for pair in zip(failures, successes, strict=True)])
        return list(islice(chain(firsts, rest), n_blocks))

    def _shares(self, sample: int) -> dict[str, int]:
        """By its cells; and what a method with few replications cannot use goes to the others."""
        sizes = {m: sum(claim.n_rows for claim in own) for m, own in self._claims.items()}
        n_cells, shares = len(self._counts), {}
        for method in sorted(sizes, key=lambda name: sizes[name] / len(self._claims[name])):
            own = len(self._claims[method])
            shares[method] = min(max(1, math.ceil(sample * own / n_cells)), sizes[method])
            sample, n_cells = sample - shares[method], n_cells - own
        return shares

    def _cost(self, claim: Claim) -> float:
        return claim.seconds(self._program.block_size(claim.job.cell.method))

    def _account(self, verdicts: Sequence[Verdict]) -> None:
        subject, found = self._subject, self._found
        blocks = [block for verdict in verdicts for block in verdict.compared]
        n_done = sum(
            min(block.span.stop, self._counts[block.claim.job.cell]) - block.span.start
            for block in blocks
        )
        shown = [subject.store.spans(cell, 0, count) for cell, count in subject.counts.items()]
        n_stored = sum(span.stop - span.start for span in chain(*shown))
        differing = [each for v in verdicts for each in (*v.differences, *v.other_cpu)]
        largest = max(
            (gap for v in verdicts for name, gap in v.largest.items() if name not in v.unsteady),
            default=0.0,
        )
        found.n_recomputed += n_done
        found.n_stored += n_stored
        found.largest_difference = max(found.largest_difference, largest)
        self.cpus = {cpu for verdict in verdicts for cpu in verdict.present_cpus}
        if not blocks:
            found.obstacles.append("no replication was recomputed, as the study has none stored.")
            return
        count = f"{len(differing):,} of the {len(blocks):,} calls" if differing else "None"
        outcome = f"{count} differed beyond rounding"
        if largest or not differing:  # A call that now fails has no value to compare.
            outcome += f"; the largest difference in a value is {largest:.2g}"
        found.checked.append(
            f"Replications: {n_done:,} of {n_stored:,} recomputed, {self._spread(blocks)}. "
            f"{outcome}."
        )
        n_lost = sum(
            len(where)
            for _, where, note in read_notes(list(chain(*shown)))
            if note.error in NEVER_REPLAYED
        )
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
        return (
            f"in {n_conditions:,} of {len(manifest):,} conditions and {n_methods:,} of "
            f"{len(manifest.visible):,} methods"
        )

    def _judge(self, method: str, verdict: Verdict) -> None:
        subject, found = self._subject, self._found
        differing = [*verdict.differences, *verdict.other_cpu]
        edit = subject.edits.get(method)
        self.unsteady |= verdict.unsteady
        if verdict.unsteady:
            names = first_few(sorted(verdict.unsteady))
            found.left_out.append(f'what does not repeat from call to call in "{method}" ({names})')
        if differing and (lacking := self._lacking_files(method, verdict)):
            found.obstacles.append(f'"{method}" {lacking}')
        elif differing and not edit and (verdict.other_cpu or self._moved(differing)):
            if unexplained := [each for each in verdict.differences if not self._moved([each])]:
                found.differences.append(f'"{method}": {unexplained[0].text}.')
            else:
                self.excused[method] = differing
        elif differing:
            why = f" Since the run, {edit}." if edit else ""
            more = f", and {len(differing) - 1:,} more differ" if len(differing) > 1 else ""
            found.differences.append(f'"{method}": {differing[0].text}{more}.{why}')
        elif not verdict.compared or (verdict.unsteady and not verdict.steady):
            found.obstacles.append(f'"{method}" has no result that can be repeated.')
        elif edit:
            found.checked.append(
                f'Edited: "{method}" is not as it was run ({edit}). The sample shows no effect.'
            )

    def _lacking_files(self, method: str, verdict: Verdict) -> str | None:
        subject = self._subject
        cells = (cell for cell in subject.jobs if cell.method == method)
        read = {name for cell in cells for name in subject.store.files_read(cell)}
        if missing := sorted(subject.missing_files & read):
            return f"needs {first_few(missing)}, which is missing. Ask the author for it."
        if verdict.not_found and method not in subject.edits:
            return (
                f"cannot find a file ({verdict.not_found}). Run this in the folder that the study "
                "was run in."
            )
        return None

    def _moved(self, differences: Sequence[Difference]) -> bool:
        """Whether any of these are differences of value, in rows that other libraries computed."""
        writers = {each.span.segment.writer for each in differences if each.span}
        records = [record for record in self._subject.store.records if record.writer in writers]
        return any(
            _may_draw_otherwise(name, then, self.versions.get(name, then))
            for record in records
            for name, then in record.versions.items()
        )


def _may_draw_otherwise(library: str, then: str, now: str) -> bool:
    """Our own releases keep their draws, and so do Python's bug fixes."""
    if library == "python":
        return then.split(".")[:2] != now.split(".")[:2]
    return library != "simstudy" and then != now
