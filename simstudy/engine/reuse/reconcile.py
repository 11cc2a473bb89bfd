"""Before a run reuses stored results: settle which of them today's study would still give."""

from collections.abc import Callable, Container, Iterable, Sequence

from simstudy.console import say
from simstudy.design.cells import Cell, Design, Job
from simstudy.engine.reuse.changes import Changes
from simstudy.engine.reuse.files import implied_inputs
from simstudy.engine.reuse.rechecking import COPIED_GENERATOR, Verdict
from simstudy.engine.reuse.replays import Replays
from simstudy.engine.reuse.sampling import Claim
from simstudy.engine.schedule.dispatch import Dispatcher
from simstudy.engine.schedule.progress import duration
from simstudy.errors import InputError
from simstudy.options import Options
from simstudy.store.provenance import RunRecord, describe_moves, unconfirmed
from simstudy.store.ranges import gaps
from simstudy.store.segments import Span
from simstudy.store.store import Store, file_tag
from simstudy.words import first_few


class NotTheSameSettingError(Exception):
    """A setting was given the draws of an earlier one that looked like it, but is another."""


class Reconciler:
    """Notes its decisions in the run's record, and applies them to the store, but saves nothing.

    Parameters
    ----------
    n_replications
        The most that the run asks for in a condition.
    on_process_matters
        Called with a method's name if its stored values come only from a new process.
    """

    def __init__(
        self,
        design: Design,
        store: Store,
        record: RunRecord,
        options: Options,
        dispatcher: Dispatcher,
        n_replications: int,
        on_process_matters: Callable[[str], None],
    ) -> None:
        self._design, self._store, self._record = design, store, record
        self._options, self._dispatcher = options, dispatcher
        self._n_replications, self._on_process_matters = n_replications, on_process_matters
        self._changes = Changes(design, store)
        self._checked: set[Cell] = set()
        self.messages: list[str] = []
        self.found_changed_files = False

    def reconcile(self, jobs: Sequence[Job], left_out: Container[str] = ()) -> None:
        """Raises InputError if stored results are out of date and nothing says which.

        The methods that the run has `left_out` may be broken, so they are replayed only after a
        change that would otherwise hide their rows or vouch for them.
        """
        by_method: dict[str, list[Job]] = {}
        for job in jobs:
            if job.cell[:2] in self._store.index:
                by_method.setdefault(job.cell.method, []).append(job)
        self._follow_files(by_method)
        for method, own in by_method.items():
            self._keep_unedited(method, own)
        if self._options.keep:
            self._keep_on_request({m: own for m, own in by_method.items() if m not in left_out})
        self._explain_recomputing(by_method, left_out)
        self._check_reuse(by_method, left_out)

    def _follow_files(self, by_method: dict[str, list[Job]]) -> None:
        """Put out of date the rows that rest on a file which has changed."""
        store, changed = self._store, self._changes.files()
        if not changed:
            return
        self.found_changed_files = True
        implied = implied_inputs(self._design, store, self._dispatcher, by_method, set(changed))
        self._record.implied += list(implied)
        self._record.files |= changed
        store.apply(self._record)

    def _keep_unedited(self, method: str, jobs: list[Job]) -> None:
        """Keep the rows of a fingerprint that changed without an edit, if they replay."""
        found: list[tuple[Claim, str]] = []
        for job in jobs:
            for old in self._changes.older(job.cell):
                spans = self._store.spans(job.cell._replace(fingerprint=old))
                if self._would_add(job.cell, spans) and self._changes.may_be_harmless(job, old):
                    found.append((Claim(job, spans), old))
        if not found:
            return
        verdict = self._replays(method).one_of_each([claim for claim, _ in found])
        differing = {id(each.claim) for each in verdict.differences}
        refuted = {old for claim, old in found if id(claim) in differing}
        kept = [(claim.job.cell, old) for claim, old in found if old not in refuted]
        for cell, old in kept:
            self._record.kept.append([method, cell.settings, cell.fingerprint, old])
        self._store.apply(self._record)
        if kept:
            self.messages.append(
                f'Keeping "{method}": its fingerprint changed without an edit, and '
                f"{_replications(verdict.n_replayed)} replayed."
            )

    def _would_add(self, cell: Cell, spans: Iterable[Span]) -> bool:
        """Whether some spans hold a replication that a cell lacks."""
        ranges = ((span.start, span.stop) for span in spans)
        return any(gaps(self._store.spans(cell, *each), *each) for each in ranges)

    def _keep_on_request(self, by_method: dict[str, list[Job]]) -> None:
        refusals = []
        for method, jobs in by_method.items():
            found = [each for job in jobs if (each := self._superseded(job))]
            if not found:
                continue
            claims, reasons, entries = zip(*found, strict=True)
            why = first_few(dict.fromkeys(reasons), 3, "; ")
            verdict = self._replays(method).after_an_edit(
                claims, failures=not self._options.retry_failed
            )
            if obstacle := _obstacle_to_keeping(verdict):
                refusals.append(f'"{method}" cannot be kept: {why}, and {obstacle}.')
                continue
            self._record.kept += [entry for each in entries for entry in each]
            self._checked.update(claim.job.cell for claim in claims)
            self._report(method, verdict)
            self.messages.append(
                f'Keeping "{method}": {why}, but {_replications(verdict.n_replayed)} replayed, in '
                f"all {len(claims):,} cell(s), with the same results."
            )
        self._store.apply(self._record)
        if refusals:
            raise InputError(
                " ".join([*refusals[:5], "Run without --keep to recompute just that."])
            )

    def _superseded(self, job: Job) -> tuple[Claim, str, list[list[str]]] | None:
        """A cell's latest rows if they no longer count, why not, and the `kept` to revive them."""
        store, cell = self._store, job.cell
        own = store.fingerprints(cell) & store.index[cell[:2]].keys()
        older = self._changes.older(cell)[:1] if own <= {cell.fingerprint} else []
        for fingerprint in [cell.fingerprint, *older]:
            stored = cell._replace(fingerprint=fingerprint)
            writers = sorted(store.writers_of(stored), key=self._changes.number_of)
            outdated = store.outdated(stored)
            files = next((outdated[w] for w in reversed(writers) if w in outdated), set())
            counted = {span.segment.writer for span in store.spans(cell)}
            spans = store.spans(stored, despite=files)
            if spans := [span for span in spans if span.segment.writer not in counted]:
                entries = [
                    [*cell[:2], file_tag(name, store.files[name]), file_tag(name, old)]
                    for name, old in sorted(files)
                ]
                why = f"{first_few(sorted(name for name, _ in files))} changed"
                if fingerprint != cell.fingerprint:
                    entries.append([*cell[:3], fingerprint])
                    why = self._changes.explain(cell.method, fingerprint)
                return Claim(job, spans), why, entries
        return None

    def _explain_recomputing(
        self, by_method: dict[str, list[Job]], left_out: Container[str]
    ) -> None:
        counts: dict[tuple[str, str], int] = {}
        for method, jobs in by_method.items():
            borrowed = self._design.speller.borrowed & self._design.nodes[method].reads.keys()
            for job in jobs:
                if not self._store.spans(job.cell) and (found := self._superseded(job)):
                    if borrowed:
                        raise NotTheSameSettingError
                    counts[method, found[1]] = counts.get((method, found[1]), 0) + 1
        for (method, why), count in counts.items():
            total = len(by_method[method])
            share = f" in {count:,} of {total:,} cells" if count < total else ""
            action = "A later run must recompute" if method in left_out else "Recomputing"
            self.messages.append(f'{action} "{method}"{share}: {why}.')
        if counts:
            self.messages.append(
                "The older results stay in the store. If the change was harmless, use --keep."
            )

    def _check_reuse(self, by_method: dict[str, list[Job]], left_out: Container[str]) -> None:
        """The net under all that is observed: replay a few of the rows that are to be reused."""
        versions = self._record.versions
        doubted = {record.writer: record for record in unconfirmed(self._store.records, versions)}
        met: set[str] = set()
        problems = {}
        for method, jobs in by_method.items():
            claims = [Claim(job, spans) for job in jobs if (spans := self._store.spans(job.cell))]
            writers = {s.segment.writer for claim in claims for s in claim.spans} & doubted.keys()
            met |= writers
            moves = describe_moves([doubted[writer] for writer in writers], versions)
            claims = [claim for claim in claims if claim.job.cell not in self._checked]
            if not claims or (method in left_out and not writers):
                continue
            if writers:
                verdict = self._replays(method).after_an_upgrade(_written_by(writers, claims))
            else:
                verdict = self._replays(method).a_few(claims, self._n_replications)
            if verdict.differences:
                problems[method] = verdict.differences[0].text, moves
            else:
                self._report(method, verdict)
        if problems:
            raise InputError(_out_of_date(self._design, problems))
        if met:
            moves = describe_moves([doubted[writer] for writer in met], versions)
            self.messages.append(
                f"Libraries have changed since results were stored ({moves}), and replays show no "
                "difference that is due to them."
            )
            self._record.confirmed = sorted(met.union(self._record.confirmed))

    def _replays(self, method: str) -> Replays:
        return Replays(self._design, self._store, self._dispatcher, method)

    def _report(self, method: str, verdict: Verdict) -> None:
        """Say what the replays could not settle."""
        if not verdict.other_cpu:
            self._record.cpus |= verdict.cpus
        if verdict.process_matters:
            self._on_process_matters(method)
        if verdict.unsteady:
            self.messages.append(
                f'"{method}" does not repeat itself in {_quoted(verdict.unsteady)}, so its stored '
                "values of that are reused without a check."
            )
        if verdict.other_cpu:
            self.messages.append(
                f'Stored results of "{method}" come from another kind of CPU, and are reused '
                f"though {verdict.other_cpu[0].text}. Draws and digits can differ between CPUs."
            )
        if verdict.too_slow:
            count, least = len(verdict.too_slow), duration(min(verdict.too_slow))
            self.messages.append(
                f'In {count:,} cell(s), the stored results of "{method}" are reused without a '
                f"check: the replay is skipped, as it would take {least} or more."
            )
        if verdict.timed_out:
            self.messages.append(f'A replay of "{method}" reached the timeout, and is skipped.')

    def tell(self) -> None:
        for message in self.messages:
            if message not in self._record.remarks:  # A search reconciles in each of its rounds.
                say(message)
                self._record.remarks.append(message)


def _written_by(writers: set[str], claims: Iterable[Claim]) -> list[Claim]:
    theirs = (
        Claim(job, [s for s in spans if s.segment.writer in writers]) for job, spans in claims
    )
    return [claim for claim in theirs if claim.spans]


def _obstacle_to_keeping(verdict: Verdict) -> str | None:
    if verdict.differences:
        return verdict.differences[0].text
    if verdict.other_cpu:
        return f"{verdict.other_cpu[0].text}, which another kind of CPU computed"
    if verdict.timed_out:
        return "a replay reached the timeout"
    if verdict.unsteady and not verdict.steady:
        return "it does not repeat itself, so that no replay can vouch for it"
    return None


def _out_of_date(design: Design, problems: dict[str, tuple[str, str]]) -> str:
    """The message for methods that differ, each with how, and with any libraries that changed."""
    found = first_few((f'for "{name}" {text}' for name, (text, _) in problems.items()), 5, "; ")
    if COPIED_GENERATOR in found:
        advice = "They were wrong from the start. Recompute them"
    elif moves := next((moves for _, moves in problems.values() if moves), None):
        advice = f"Libraries have changed since they were stored ({moves}). Go back, or recompute"
    else:
        advice = (
            "Something has changed that simstudy does not observe, such as an environment "
            "variable, or a file that a compiled library or another program reads. Put that back "
            "as it was, or recompute"
        )
    # The change may lie in a step, and another method's few replays need not have shown it.
    steps = {name for method in problems for name in design.nodes[method].lineage}
    methods = [name for name, node in design.methods.items() if steps & set(node.lineage)]
    selection = typed = "all"
    if len(methods) < len(design.methods):
        selection = f"method={'|'.join(methods)}"
        typed = f'"{selection}"'
    return (
        f"Stored results no longer repeat: {found}. {advice} with "
        f'--redo {typed} (in Python, redo="{selection}").'
    )


def _replications(count: int) -> str:
    return "1 replication was" if count == 1 else f"{count:,} replications were"


def _quoted(names: Iterable[str]) -> str:
    return first_few([f'"{name}"' for name in sorted(names)])
