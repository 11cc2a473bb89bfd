"""Settings in the canonical form that streams and the store know them by."""

import functools
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import PurePath
from types import FunctionType
from typing import Any

import numpy as np

from simstudy.design.digest import digest
from simstudy.design.fingerprint.source import normal_form, source_of

Label = bool | int | float | str

_ARRAY = object()
_LONGEST_TEXT = 200
_LARGEST_PLAIN_ARRAY = 10_000


@dataclass(frozen=True, slots=True)
class Setting:
    """A factor's level or a constant.

    Attributes
    ----------
    text
        Canonical JSON, in which 1 and 1.0 agree and code goes by its label.
    opaque
        Whether the text is only a label.
    partial
        Whether the text leaves out anything, if only an array's type, for the fingerprint to cover.
    detail
        What the text was made to ignore, so that the draws stay the same: where a folder lies, or
        the last bits of a number. The fingerprint covers this too.
    """

    value: Any
    text: str
    opaque: bool
    partial: bool
    detail: str = ""

    @classmethod
    def of(cls, value: Any, label: Label | None = None) -> "Setting":
        left_out: list[object] = []
        plain = _plain(value, left_out)
        opaque = any(each is not _ARRAY for each in left_out)
        text = json.dumps(label if opaque and label is not None else plain, ensure_ascii=False)
        if len(text) > _LONGEST_TEXT:
            text = f'"#{digest(text)}"'
        return cls(value, text, opaque, bool(left_out))

    def agrees_with(self, other: "Setting") -> bool:
        if self.opaque or other.opaque:
            return self.value is other.value
        return self.text == other.text


def label_of(value: Any) -> Label | None:
    """How a value is shown in results; None if it has no natural label."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float):
        return float(f"{value:.12g}")  # So that 0.1 + 0.2 lines up with 0.3.
    if isinstance(value, Label):
        return value
    if value is None or isinstance(value, PurePath):
        return str(value)
    if isinstance(value, functools.partial):
        named = [f"{name}={label_of(each)}" for name, each in value.keywords.items()]
        arguments = ", ".join([*(str(label_of(each)) for each in value.args), *named])
        return f"{label_of(value.func)}({arguments})"
    if isinstance(value, FunctionType) and value.__name__ == "<lambda>":
        return source_of(value.__code__) or f"lambda {digest(normal_form(value.__code__))[:6]}"
    if isinstance(value, list | tuple | range | np.ndarray):
        labels = [label_of(each) for each in value]
        return None if None in labels else f"[{', '.join(map(str, labels))}]"
    name = getattr(value, "__name__", None) or getattr(value, "name", None)
    return name if isinstance(name, str) else None


def as_label(value: Any) -> Label:
    return str(value) if (label := label_of(value)) is None else label


def _plain(value: Any, left_out: list[object]) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, Label) and type(value) not in (bool, int, float, str):
        left_out.append(value)  # A member of an enum, say, which also has methods.
    if isinstance(value, float):
        return int(value) if value.is_integer() else value
    if value is None or isinstance(value, bool | int | str):
        return value
    if isinstance(value, PurePath):
        return value.as_posix()
    if type(value) is np.ndarray and value.size <= _LARGEST_PLAIN_ARRAY:
        left_out.append(_ARRAY)
        return _plain(value.tolist(), left_out)
    if type(value) in (list, tuple, range):
        return [_plain(each, left_out) for each in value]
    if isinstance(value, Mapping):
        return {str(key): _plain(each, left_out) for key, each in value.items()}
    left_out.append(value)
    return (None if isinstance(value, np.ndarray) else label_of(value)) or type(value).__name__
