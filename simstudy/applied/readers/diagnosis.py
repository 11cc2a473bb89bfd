"""A column that says who has the condition that a screener looks for."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from simstudy.applied.readers.cells import as_typed, key, listing, split_codes, tidy, to_number
from simstudy.applied.readers.options import Reading
from simstudy.applied.readers.sheet import Sheet, SheetColumn
from simstudy.arrays import FloatArray, IntArray
from simstudy.consistency.diagnosis import area_under_curve
from simstudy.errors import InputError

_PRESENT = {"1", "yes", "y", "t", "positive", "pos", "present", "case"}
_ABSENT = {"0", "no", "n", "f", "negative", "neg", "absent", "none", "control"}


class DiagnosisOption(NamedTuple):
    """What --diagnosis says: a column, and perhaps the value in it that marks a case."""

    column: str
    present: str | None

    @classmethod
    def of(cls, text: object) -> Self:
        column, equals, present = str(text).rpartition("=")
        # The sign may be part of the column's name, as in "MDD (1=yes)".
        if not equals or column.count("(") > column.count(")"):
            return cls(str(text), None)
        return cls(column, present)


@dataclass(frozen=True, eq=False)
class Diagnosis:
    """For each person 1 if they have the condition, 0 if not, and NaN if that is not known."""

    values: FloatArray
    note: str


def read_diagnosis(
    sheet: Sheet, option: DiagnosisOption, reading: Reading, scores: FloatArray, counts: IntArray
) -> Diagnosis:
    """Where the two values do not say which is which, as 1 and 2 do not, the `scores` decide."""
    column = sheet[option.column].without(split_codes(reading.missing))
    column.refuse_formula_errors()
    meanings = [_meaning(column.meanings.get(label, label)) for label in column.labels]
    states = np.where(column.blank, "", meanings)
    found = sorted(set(states.tolist()) - {""})
    spelt = {state: _spelt(column.labels[int((states == state).argmax())]) for state in found}
    if len(found) != 2:
        held = listing(f'"{each}"' for each in spelt.values()) or "nothing"
        raise InputError(
            f"{column.place} holds {held}, but a diagnosis has two values, such as 0 and 1, or yes "
            "and no. A blank is a diagnosis that is not known; give any other such code to "
            "--missing."
        )

    def marking(present: str) -> FloatArray:
        return np.where(states == "", np.nan, states == present)[column.codes]

    reason = ""
    if option.present is not None:
        present = _named_state(column, states, option.present)
    elif "0" in found:  # whatever stands against "no" is the condition
        present = found[1 - found.index("0")]
    else:
        area = area_under_curve(scores, marking(found[1]), counts)
        if not (area.low > 0.5 or area.high < 0.5 or area.value in (0, 1)):
            options = [as_typed([f"{column.name}={each}"]) for each in spelt.values()]
            raise InputError(
                f"{column.place}: neither its values nor the scores show which people have the "
                f"condition. Say so with --diagnosis {options[0]} or --diagnosis {options[1]}"
            )
        present = found[area.value > 0.5]
        other = as_typed([f"{column.name}={spelt[found[area.value < 0.5]]}"])
        reason = f", since they score higher. If it is the others, give --diagnosis {other}"
    note = f'People whose "{column.name}" is {spelt[present]} are taken to have the condition'
    return Diagnosis(marking(present), note + (reason or "."))


def _meaning(label: str) -> str:
    """As "1" for any way to write yes, and "0" for no. Any other text stands for itself."""
    number = to_number(label)
    text = key(label) if np.isnan(number) else tidy(number)
    if text in _PRESENT:
        return "1"
    return "0" if text in _ABSENT else text


def _spelt(label: str) -> str:
    """As the file has it, but with 1 for 1.0, which is how a column with blanks is often saved."""
    return label if np.isnan(number := to_number(label)) else tidy(number)


def _named_state(column: SheetColumn, states: np.ndarray, value: str) -> str:
    """The state of a value that is given as its code, or else as its label."""
    by_code = np.array([_meaning(label) == _meaning(value) for label in column.labels])
    for matches in (by_code, states == _meaning(value)):
        if (matches & ~column.blank).any():
            return str(states[(matches & ~column.blank).argmax()])
    held = dict.fromkeys(map(_spelt, np.array(column.labels)[~column.blank].tolist()))
    raise InputError(
        f'{column.place} never holds "{value}". Give --diagnosis one of its values: '
        f"{listing(held)}."
    )
