"""Work out which stored rows rest on a file that has changed."""

import time
from collections.abc import Iterator, Mapping, Sequence

from simstudy.design.cells import Design, Job
from simstudy.engine.reuse.replays import Replays
from simstudy.engine.reuse.sampling import Claim, Sampler, first_of_each
from simstudy.engine.schedule.dispatch import Dispatcher
from simstudy.engine.worker.tasks import Piece, Task
from simstudy.store.store import Store

# When this many cells have proved to need a file, and it took this long, the rest are taken to.
_ENOUGH_CELLS, _ENOUGH_SECONDS = 20, 10.0


def implied_inputs(
    design: Design,
    store: Store,
    dispatcher: Dispatcher,
    jobs: Mapping[str, Sequence[Job]],
    changed: set[str],
) -> Iterator[list[str]]:
    """The entries of a run record's `implied`, for rows that did not open a file which they used.

    They may have had it from a cache, or be of store format 1, which names no files.
    """
    suspects: dict[str, list[Claim]] = {}
    is_module = any(name.endswith(".py") for name in changed)
    for method, own in jobs.items():
        remembers = is_module or design.program.survey(method).remembers
        for job in own:
            claim = Claim(job, store.spans(job.cell))
            if read := store.files_read(job.cell) & changed:
                yield from _entries(store, claim, read)
            elif any(remembers or not span.origin.cpu for span in claim.spans):
                suspects.setdefault(method, []).append(claim)
    # The first call in a process to need a file must open it. Most often none does.
    opened: set[str] = set()
    for method, claims in suspects.items():
        opened |= Replays(design, store, dispatcher, method).one_of_each(claims).files & changed
    if opened:
        for method, claims in suspects.items():
            sampler = Sampler(claims, design.program.block_size(method), None)
            for claim, read in _opened_by_each(design, dispatcher, sampler, opened):
                yield from _entries(store, claim, read)


def _opened_by_each(
    design: Design, dispatcher: Dispatcher, sampler: Sampler, names: set[str]
) -> Iterator[tuple[Claim, set[str]]]:
    """Replay each claim in a process that has opened none of the files yet."""
    began, n_found = time.monotonic(), 0
    dispatcher.forget()
    for sample in first_of_each(sampler.successes()):
        if n_found >= _ENOUGH_CELLS and time.monotonic() - began > _ENOUGH_SECONDS:
            yield sample.claim, names
            continue
        job = sample.claim.job
        block = sample.span.start // design.program.block_size(job.cell.method)
        outcome = dispatcher.execute_afresh(Task([Piece(0, (job,), block, block + 1)], 0))
        if read := names & {name for rows in outcome.rows for name, _ in rows.origin.inputs}:
            n_found += 1
            dispatcher.forget()
            yield sample.claim, read


def _entries(store: Store, claim: Claim, names: set[str]) -> Iterator[list[str]]:
    method, settings = claim.job.cell[:2]
    known = store.inputs.get((method, settings), {})
    for writer in sorted({span.segment.writer for span in claim.spans}):
        for name in sorted(names - {name for name, _ in known.get(writer, ())}):
            yield [method, settings, writer, name, store.files[name]]
