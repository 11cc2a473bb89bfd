"""Recognise one study's results from several kinds of CPU, where a constant rounds differently.

Their fingerprints differ, and no replay on one machine can vouch for another's last digits. So
they are taken as *twins* if all else agrees: the outline, and the order that sets had.
"""

from collections import defaultdict
from collections.abc import Iterable

from simstudy.store.provenance import RunRecord


def find_twins(records: Iterable[RunRecord]) -> dict[str, set[str]]:
    """The twins of each fingerprint."""
    cpus: dict[tuple[str, int], dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for record in records:
        for fingerprint, outline in record.outlines.items() if record.cpu else ():
            cpus[outline, record.set_order][fingerprint].add(record.cpu)
    # On one kind of CPU, two fingerprints may be an edit, and only a replay can tell.
    return {
        fingerprint: {other for other, theirs in alike.items() if own.isdisjoint(theirs)}
        for alike in cpus.values()
        for fingerprint, own in alike.items()
    }
