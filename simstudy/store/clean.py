"""Find the files of a store that its present study can no longer use."""

import time
from pathlib import Path

from simstudy.atomic import PARTIAL_PREFIX
from simstudy.design.cells import Cell
from simstudy.store.store import Store

_ABANDONED_SECONDS = 3600


def find_obsolete(store: Store) -> list[Path]:
    """Segments wholly from other code or seeds, or since recomputed; damaged and abandoned files.

    Levels and replications that are merely not asked for at present are still valid, and stay.
    """
    manifest = store.read_manifest()
    store.scan()
    cells = {cell[:2]: cell for each in manifest.methods.values() for cell in each.cells if cell}
    renewed = {(method, new) for record in store.records for method, new, _ in record.kept}
    live: set[Path] = set()
    for (name, settings), stored in store.index.items():
        if (name, settings) in cells:
            fingerprints = [cells[name, settings].fingerprint]
        elif name in manifest.methods:
            known = [*stored, *(new for method, new in renewed if method == name)]
            fingerprints = [each for each in known if each.startswith(manifest.methods[name].code)]
        else:
            continue
        for fingerprint in fingerprints:
            spans = store.spans(Cell(name, settings, fingerprint, ()))
            live.update(span.segment.path for span in spans)
    partial = store.folder.parent.rglob(f"{PARTIAL_PREFIX}*")
    return [
        *sorted(store.segments.keys() - live),
        *store.folder.glob("damaged/*.damaged"),
        *(path for path in partial if time.time() - path.stat().st_mtime > _ABANDONED_SECONDS),
    ]
