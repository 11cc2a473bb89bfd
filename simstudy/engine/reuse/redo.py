"""Recompute chosen cells on request, and say whether that changed them."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from math import prod
from typing import Any

import numpy as np

from simstudy.design.cells import Cell, Design
from simstudy.design.choices import parse_choice
from simstudy.design.variants import methods_named
from simstudy.engine.reuse.comparing import differences, read_values
from simstudy.errors import InputError
from simstudy.store.ranges import overlaps
from simstudy.store.segments import Span
from simstudy.store.store import Store
from simstudy.words import first_few

_VALUES_AT_ONCE = 1 << 22


def chosen_cells(design: Design, selection: str | Mapping[str, Any]) -> set[Cell]:
    wanted = parse_choice(selection, {**design.grid.conditions.factors, "method": design.methods})
    methods = wanted.pop("method", list(design.methods))
    methods = methods_named([methods] if isinstance(methods, str) else methods, design.methods)
    chosen = np.flatnonzero(design.grid.matching(wanted, "--redo")).tolist()
    if unknown := set(methods) - design.methods.keys():
        raise InputError(f'--redo: there is no method "{unknown.pop()}".')
    return {cell for method in methods for k in chosen if (cell := design.cells[method][k])}


def compare_with_old(store: Store, old: Mapping[Cell, list[Span]]) -> Iterator[str]:
    """For each method, a sentence on how its recomputed rows compare with those they replace."""
    pairs: dict[str, list[tuple[Span, Span]]] = {}
    for cell, spans in old.items():
        pairs.setdefault(cell.method, []).extend(overlaps(spans, store.spans(cell)))
    for method, own in sorted(pairs.items()):
        n_rows = sum(span.stop - span.start for span, _ in own)
        n_changed, outputs = 0, Counter[str]()
        for group in _groups(own):
            before, after = (read_values(spans) for spans in zip(*group, strict=True))
            for found in filter(None, map(differences, before, after)):
                n_changed += int(np.any(list(found.values()), axis=0).sum())
                outputs.update(found.keys())
        if n_changed:
            yield (
                f'Redone "{method}": {n_changed:,} of {n_rows:,} replications differ from the old '
                f"ones, in {first_few(sorted(outputs))}."
            )
        elif n_rows:
            yield f'Redone "{method}": all {n_rows:,} replications are the same as the old ones.'


def _groups(pairs: Sequence[tuple[Span, Span]]) -> Iterator[list[tuple[Span, Span]]]:
    group: list[tuple[Span, Span]] = []
    size = 0
    for old, new in pairs:
        group.append((old, new))
        size += (new.stop - new.start) * sum(map(prod, new.shapes.values()))
        if size > _VALUES_AT_ONCE:
            yield group
            group, size = [], 0
    if group:
        yield group
