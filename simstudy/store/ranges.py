"""Which replications a list of spans covers."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

from simstudy.store.segments import Span


def gaps(spans: Sequence[Span], start: int, stop: int) -> list[tuple[int, int]]:
    """The parts of a range that ordered spans inside it leave uncovered."""
    starts = [start, *(span.stop for span in spans)]
    stops = [*(span.start for span in spans), stop]
    return [(a, b) for a, b in zip(starts, stops, strict=True) if a < b]


def overlaps(first: Sequence[Span], second: Sequence[Span]) -> Iterator[tuple[Span, Span]]:
    """Of two ordered lists of spans, the parts that hold the same replications."""
    i = j = 0
    while i < len(first) and j < len(second):
        start, stop = max(first[i].start, second[j].start), min(first[i].stop, second[j].stop)
        if start < stop:
            yield first[i].within(start, stop), second[j].within(start, stop)
        if first[i].stop == stop:
            i += 1
        else:
            j += 1


def without_overlaps(spans: list[Span]) -> list[Span]:
    """Where spans overlap, keep the latest generation."""

    def rank(span: Span) -> tuple[int, str]:
        return span.segment.generation, span.segment.path.name

    spans.sort(key=lambda span: span.start)
    if all(a.stop <= b.start for a, b in pairwise(spans)):
        return spans
    edges = sorted({edge for span in spans for edge in (span.start, span.stop)})
    result: list[Span] = []
    active: list[Span] = []
    spans.reverse()
    for start, stop in pairwise(edges):
        while spans and spans[-1].start == start:
            active.append(spans.pop())
        if active := [span for span in active if span.stop > start]:
            result.append(max(active, key=rank).within(start, stop))
    return result
