"""How much of a study is done, and what went wrong in it."""

import math
import re
from collections import Counter
from typing import Any

import numpy as np
import pandas as pd

from simstudy.arrays import FloatArray
from simstudy.design.grid import apart
from simstudy.store.manifest import Manifest
from simstudy.store.segments import Span
from simstudy.summary.stored import Stored

_SHOWN = 3
_LONGEST_MESSAGE = 120
_NUMBER = re.compile(r"-?\d[\d.]*(e[-+]?\d+)?")


def count(stored: Stored) -> dict[str, Any]:
    """Arrays shaped (condition, method): n_planned, n_done, n_failed and n_warned."""
    manifest = stored.manifest
    shape = len(manifest), len(manifest.visible)
    counts = {
        f"n_{what}": np.zeros(shape, np.int64) for what in ("planned", "done", "failed", "warned")
    }
    for column, name in enumerate(manifest.visible):
        method = manifest.methods[name]
        applies = np.array([cell is not None for cell in method.cells])
        counts["n_planned"][:, column] = applies * (manifest.replications if method.random else 1)
        every = stored.spans(name)
        counts["n_done"][:, column] = [sum(s.stop - s.start for s in spans) for spans in every]
        for condition, where, note in stored.notes(name):
            counts["n_failed" if note.error else "n_warned"][condition, column] += len(where)
    return counts


def mean_seconds(stored: Stored) -> FloatArray:
    """A method's own time for a replication, shaped (condition, method)."""

    def mean(spans: list[Span]) -> float:
        n = sum(span.stop - span.start for span in spans)
        return sum((span.stop - span.start) * span.seconds for span in spans) / n if n else np.nan

    return np.array([list(map(mean, stored.spans(name))) for name in stored.manifest.visible]).T


def list_notes(stored: Stored, columns: list[str]) -> pd.DataFrame:
    """A row for each replication that has the first of the note's `columns`."""
    manifest = stored.manifest
    found = [
        (condition, where, method, *(getattr(note, column) for column in columns))
        for method in manifest.methods
        for condition, where, note in stored.notes(method)
        if getattr(note, columns[0])
    ]
    frame = pd.DataFrame(found, columns=["condition", "replication", "method", *columns])
    frame = frame.explode("replication", ignore_index=True).astype({"replication": np.int64})
    return with_factors(
        manifest, frame.pop("condition"), frame[["method", "replication", *columns]]
    )


def tally_notes(stored: Stored) -> pd.DataFrame:
    """A row for each kind of error or warning of each method, the commonest first.

    Messages that differ only in their numbers are one kind, shown by its first and marked so.
    """
    counts: Counter[tuple[str, ...]] = Counter()
    messages: dict[tuple[str, ...], str] = {}
    tracebacks: dict[tuple[str, ...], str] = {}
    varied = set()
    for method in stored.manifest.methods:
        for _, where, note in stored.notes(method):
            found = [("error", note.error, note.message or "")] if note.error else []
            for text in note.warning.split("\n") if note.warning else ():
                found.append(("warning", *text.partition(": ")[::2]))
            for kind, name, message in found:
                key = method, kind, name, _NUMBER.sub("", message)
                counts[key] += len(where)
                tracebacks.setdefault(key, note.traceback or "" if kind == "error" else "")
                if messages.setdefault(key, message) != message:
                    varied.add(key)
    for key in varied:
        messages[key] += " (or with other numbers)"
    rows = [(*key[:3], messages[key], n, tracebacks[key]) for key, n in counts.most_common()]
    return pd.DataFrame(rows, columns=["method", "kind", "error", "message", "count", "traceback"])


def with_factors(manifest: Manifest, conditions: Any, frame: pd.DataFrame) -> pd.DataFrame:
    """Put a column for each factor in front of rows that belong to the given conditions.

    A factor keeps its name, such as "error". A column of ours that has the same gives way.
    """
    positions = manifest.conditions.positions[np.asarray(conditions, dtype=np.intp)]
    factors = {
        name: pd.Series(labels).take(at).to_numpy()
        for (name, labels), at in zip(manifest.factors.items(), positions.T, strict=True)
    }
    names = {name: apart(name, factors) for name in frame.columns}
    return pd.concat([pd.DataFrame(factors, frame.index), frame.rename(columns=names)], axis=1)


def list_counts(stored: Stored, counts: dict[str, Any]) -> pd.DataFrame:
    """A row for each condition and method that applies to it."""
    counts = counts | {"seconds": mean_seconds(stored)}
    conditions, methods = np.nonzero(counts["n_planned"])
    columns = {name: values[conditions, methods] for name, values in counts.items()}
    frame = pd.DataFrame({"method": np.array(stored.manifest.visible)[methods], **columns})
    return with_factors(stored.manifest, conditions, frame)


def describe_progress(stored: Stored, counts: dict[str, Any], notes: pd.DataFrame) -> str:
    """A few lines: what is done, what is missing, and the tallied `notes`."""
    manifest = stored.manifest
    overview = manifest.overview()
    planned, done = counts["n_planned"], counts["n_done"]
    state = "finished"
    if not stored.is_complete():
        state = f"UNFINISHED, {math.floor(100 * done.sum() / max(planned.sum(), 1))}% done"
    plural = "s" if len(manifest) > 1 else ""
    lines = [
        f"{manifest.name}: {overview['Conditions']} condition{plural} x {overview['Replications']} "
        f"replications, seed {manifest.seed}, {state}."
    ]
    for column, method in enumerate(manifest.visible):
        n_done, n_planned = int(done[:, column].sum()), int(planned[:, column].sum())
        facts = [] if state == "finished" else [f"{n_done:,} of {n_planned:,} done"]
        for what in ("failed", "warned"):
            if number := int(counts[f"n_{what}"][:, column].sum()):
                facts.append(f"{number:,} of {n_done:,} {what} ({100 * number / n_done:.3g}%)")
        if facts:
            lines.append(f"  {method}: {', '.join(facts)}")
        for note in notes[notes["method"] == method].head(_SHOWN).to_dict("records"):
            lines.append(f"    {_in_one_line(note)}")
    for note in notes[~notes["method"].isin(manifest.visible)].head(_SHOWN).to_dict("records"):
        lines.append(f"  {note['method']}: {_in_one_line(note)}")
    short = np.flatnonzero((done < planned).any(axis=1))
    for condition in short[:_SHOWN]:
        missing = int((planned - done)[condition].max())
        lines.append(
            f"  Missing at {manifest.describe(condition) or 'the only condition'}: {missing:,}"
        )
    if len(short) > _SHOWN:
        lines.append(f"  ... and in {len(short) - _SHOWN:,} more conditions.")
    return "\n".join(lines)


def _in_one_line(note: dict[str, Any]) -> str:
    message = note["message"].partition("\n")[0]
    if len(message) > _LONGEST_MESSAGE:
        message = f"{message[:_LONGEST_MESSAGE]}..."
    return f"{note['count']:,} x {note['error']}: {message}"
