"""Find the files of a store that its present study can no longer use."""

import time
from collections import Counter, defaultdict
from pathlib import Path

from simstudy.atomic import PARTIAL_PREFIX
from simstudy.design.cells import Cell
from simstudy.store.manifest import Method
from simstudy.store.store import Store

_ABANDONED_SECONDS = 3600


def find_obsolete(store: Store) -> tuple[list[Path], Counter[str]]:
    """Segments wholly from older code or since recomputed, and damaged or abandoned files.

    What is merely not asked for at present stays: other levels, replications, methods and seeds.
    Also returns how many rows of each method those segments hold.
    """
    manifest = store.read_manifest()
    store.scan()
    cells = {cell[:2]: cell for each in manifest.methods.values() for cell in each.cells if cell}
    renewed = defaultdict(set)
    for name, settings, new, _ in (each for record in store.records for each in record.kept):
        renewed[name, settings].add(new)
    # Until a method has been run again, as after --methods, nothing has replaced its older rows.
    methods = {name: each for name, each in manifest.methods.items() if store.has_rows(each)}
    live: set[Path] = set()
    for (name, settings), stored in store.index.items():
        for fingerprint in {*stored, *renewed[name, settings]}:
            if _is_valid(fingerprint, methods.get(name), cells.get((name, settings))):
                spans = store.spans(Cell(name, settings, fingerprint, ()))
                live.update(span.segment.path for span in spans)
    rows: Counter[str] = Counter()
    for stored in store.index.values():
        for span in (span for spans in stored.values() for span in spans):
            if span.segment.path not in live:
                rows[span.segment.method] += span.stop - span.start
    # A folder with such a name is an export's, which the next export there removes.
    partial = filter(Path.is_file, store.folder.parent.rglob(f"{PARTIAL_PREFIX}*"))
    paths = [
        *sorted(store.segments.keys() - live),
        *store.folder.glob("damaged/*.damaged"),
        *(path for path in partial if time.time() - path.stat().st_mtime > _ABANDONED_SECONDS),
    ]
    return paths, rows


def _is_valid(fingerprint: str, method: Method | None, cell: Cell | None) -> bool:
    """Whether today's code would give a fingerprint, with some seed."""
    if method is None:
        return True
    code_and_content = fingerprint.partition("-")[2]
    return code_and_content.startswith(
        (cell.fingerprint if cell else method.code).partition("-")[2]
    )
