"""Text in an output that otherwise holds numbers, which is most often a slip.

A word such as "NA" stands for no value, and is counted in a remark. A number that was written as
text is refused: a measure that left out every "<0.001" would be wrong.
"""

import re
from collections.abc import Iterator

from simstudy.errors import InputError
from simstudy.store.labels import LabelValue, texts_of
from simstudy.summary.kinds import CUSTOM, FAILURE_RATE
from simstudy.summary.labels import set_label
from simstudy.summary.measure import Measure
from simstudy.summary.slices import methods_of, recorded_as
from simstudy.summary.stored import Stored

_VALUE = re.compile(
    r"[<>=≤≥~\s]*[-+\N{MINUS SIGN}]?([.,]?\d[\d.,]*(e[-+]?\d+)?|inf(inity)?)[%*\s]*|true|false",
    re.IGNORECASE,
)
_LONGEST_EXAMPLE = 40
# The kinds that read both numbers and labels, with what they make of labels among numbers.
_TAKE_TEXT = {CUSTOM: "which the function gets as text", FAILURE_RATE: "which count as failures"}


def text_remarks(stored: Stored, name: str, measure: Measure) -> Iterator[tuple[str, str]]:
    """Each method for which the measure meets such text, and what a reader must be told."""
    methods = list(dict.fromkeys([*methods_of(stored, measure), *measure.partners]))
    outputs = [] if measure.kind.reads_labels else list(dict.fromkeys(measure.returned.values()))
    for method in methods:
        clauses = []
        for output in outputs:
            if measure.kind not in _TAKE_TEXT:
                clauses += _left_out(stored, name, method, output)
            elif stored.form([method], output) and stored.has_numbers(methods, output):
                clauses += _counted(stored, method, output, _TAKE_TEXT[measure.kind])
        if measure.where:
            clauses += _left_out(stored, name, method, measure.where)
        for source, recorded in _other_numbers(stored, measure):
            if source != method:
                theirs = _left_out(stored, name, *recorded)
                clauses += [f'relies on "{source}", and that {clause}' for clause in theirs]
        if clauses:
            yield method, "; it ".join(clauses)


def _other_numbers(stored: Stored, measure: Measure) -> Iterator[tuple[str, tuple[str, str]]]:
    """Each step or method that gives a truth, an alpha or a flag, and where that is stored."""
    sources = {**measure.given, "where": measure.where}
    if not measure.uses_truth or measure.kind is CUSTOM or measure.kind.reads_labels:
        sources.pop("truth", None)
    for source in sources.values():
        if isinstance(source, str) and (recorded := recorded_as(stored, measure, source)):
            yield source, recorded


def _left_out(stored: Stored, name: str, method: str, output: str) -> list[str]:
    if not stored.form([method], output):
        return []
    for label in stored.label_counts(method, output):
        if any(_VALUE.fullmatch(text) for text in texts_of(label)):
            raise InputError(
                f'The measure "{name}" needs numbers, but "{method}" returns the text '
                f'{_example(label)} as "{output}". Return the value itself, unformatted, or None '
                "if there is none."
            )
    return _counted(stored, method, output, "which are left out")


def _counted(stored: Stored, method: str, output: str, fate: str) -> list[str]:
    """A clause; or none, if the text lies beyond the replications that are shown."""
    if not (counts := stored.label_counts(method, output)):
        return []
    most = max(counts.values())
    commonest = min(_example(label) for label, count in counts.items() if count == most)
    share = f"{counts.total():,} of its {stored.n_values(method, output):,} values"
    if method in stored.manifest.visible:  # A step's value has no name.
        share += f" of {output}"
    return [f"gives text, such as {commonest}, for {share}, {fate}"]


def _example(label: LabelValue) -> str:
    text = " ".join((label if isinstance(label, str) else set_label(texts_of(label))).split())
    return f'"{text[:_LONGEST_EXAMPLE]}..."' if len(text) > _LONGEST_EXAMPLE else f'"{text}"'
