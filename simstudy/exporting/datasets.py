"""A step's value as tables, and those as files for other software."""

import dataclasses
import itertools
import math
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from numbers import Real
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import xarray as xr

from simstudy.design.fingerprint.reach import is_installed
from simstudy.design.grid import apart
from simstudy.errors import InputError

_SCALARS = (Real, str, np.generic)
_UNFIT = object()  # Stands for what no table can hold.
# For each name, a number or text, an array, a DataFrame; or None if no table can hold it.
Members = dict[str, Any]


class Shape(NamedTuple):
    """What a member is like. A single value has no `n_rows`."""

    n_rows: int | None
    is_frame: bool


def members(name: str, value: Any) -> Members:
    """A value's arrays, frames and single values, taken out of any dicts, tuples and the like."""
    found: Members = {}
    for path, member in _walk(value, ()):
        is_named = path and isinstance(path[0], str)
        key = "_".join(map(str, path if is_named else (name, *path)))
        found[apart(key, found)] = member
    return found


def plain(value: Any) -> Any:
    """A value with the same `members`, in dicts and lists, and with nothing of the user's own."""
    if isinstance(value, np.ndarray) and value.dtype == object and value.ndim:
        value = value.tolist()
    if isinstance(value, list):
        return list(map(plain, value))
    if (parts := _parts(value)) is not None:
        return {key if type(key) is int else str(key): plain(each) for key, each in parts.items()}
    if value is None:
        return None
    member = _member(value)
    return _UNFIT if member is None else member


def shapes(found: Members) -> tuple[tuple[str, Shape], ...]:
    return tuple(
        (name, Shape(len(each) if np.ndim(each) else None, isinstance(each, pd.DataFrame)))
        for name, each in found.items()
        if each is not None
    )


def arrange(every: Iterable[tuple[tuple[str, Shape], ...]]) -> dict[str, list[str]]:
    """The members in each table, by the name of its first, given the `shapes` of all data sets.

    Members stand side by side if they have equally many rows in every data set, so that all have
    one layout. Two DataFrames never do. Single values are further columns of the first table.
    """
    distinct = [dict(each) for each in dict.fromkeys(every)]
    tables: dict[object, list[str]] = {}
    singles, frames = [], set()
    for name in dict.fromkeys(name for each in distinct for name in each):
        own = [each.get(name, Shape(None, False)) for each in distinct]
        lengths = tuple(shape.n_rows for shape in own)
        is_frame = any(shape.is_frame for shape in own)
        if set(lengths) == {None}:
            singles.append(name)
        else:
            tables.setdefault(name if is_frame and lengths in frames else lengths, []).append(name)
            frames |= {lengths} if is_frame else set()
    first, *others = list(tables.values()) or [[]]
    return {names[0]: names for names in ([*first, *singles], *others) if names}


def table(found: Members, names: Sequence[str]) -> pd.DataFrame:
    columns: dict[str, Any] = {}
    for name in names:
        for title, values in _columns(name, found.get(name)):
            columns[apart(title, columns)] = values
    has_rows = any(map(np.ndim, columns.values()))
    return pd.DataFrame(columns, index=None if has_rows else [0])


def _parts(value: Any) -> dict[Any, Any] | None:
    """What a container holds, by name or else by number from 1; None if it is no container."""
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "_asdict"):
        return dict(value._asdict())
    if dataclasses.is_dataclass(value):
        return {each.name: getattr(value, each.name) for each in dataclasses.fields(value)}
    if isinstance(value, SimpleNamespace) or _is_users_object(value):
        return {name: each for name, each in vars(value).items() if name[0] != "_"} or None
    if isinstance(value, tuple | list) and not _is_array(value) and not _is_records(value):
        return dict(enumerate(value, start=1))
    return None


def _is_users_object(value: Any) -> bool:
    is_plain = (
        hasattr(value, "__dict__") and not hasattr(value, "__array__") and not callable(value)
    )
    module = type(value).__module__
    return is_plain and (module not in sys.modules or not is_installed(module))


def _is_records(items: Any) -> bool:
    """Whether it is a table written as a dict for each row."""
    return isinstance(items, list) and all(
        isinstance(each, dict) and _is_array(list(each.values())) for each in items
    )


def _is_array(items: Sequence[Any]) -> bool:
    """Whether it is a vector, or a matrix written as lists."""
    if all(isinstance(each, _SCALARS) or each is None for each in items):
        return True
    are_rows = isinstance(items, list) and all(type(each) in (list, tuple) for each in items)
    return are_rows and len(set(map(len, items))) == 1 and all(map(_is_array, items))


def _walk(value: Any, path: tuple[Any, ...]) -> Iterator[tuple[tuple[Any, ...], Any]]:
    if (parts := _parts(value)) is not None:
        for key, part in parts.items():
            yield from _walk(part, (*path, key))
    elif value is not None:
        yield path, _member(value)


def _member(value: Any) -> Any:
    if isinstance(value, pd.DataFrame):
        is_copied = set(value.index.names) <= set(value.columns)
        return value.reset_index(drop=is_copied or _only_numbers_rows(value.index))
    if isinstance(value, pd.Series) or (isinstance(value, xr.DataArray) and value.ndim):
        return value
    if _is_records(value) and value:
        return pd.DataFrame(value)
    if hasattr(value, "to_pandas") and np.ndim(value):  # Of Arrow or Polars.
        return _member(value.to_pandas())
    if hasattr(value, "toarray"):  # A sparse matrix.
        return value.toarray()
    if isinstance(value, np.ma.MaskedArray):
        return np.ma.filled(value.astype(float), np.nan)
    if isinstance(value, list | tuple):
        is_mixed = len({isinstance(each, str) for each in np.array(value, object).flat}) > 1
        value = np.array(value, object if is_mixed else None)
    if isinstance(value, pd.api.extensions.ExtensionArray):
        return pd.Series(value)
    if not isinstance(value, (*_SCALARS, range)) and not hasattr(value, "__array__"):
        return None
    array = np.asarray(value)
    if array.dtype.names:
        return pd.DataFrame(array.reshape(-1))
    if array.dtype == object and not _is_array(list(array.flat)):
        return None
    return array if array.ndim else array[()]


def _only_numbers_rows(index: pd.Index) -> bool:
    return list(index.names) == [None] and index.inferred_type in ("integer", "empty")


def _columns(name: str, member: Any) -> Iterator[tuple[str, Any]]:
    """An array's first axis is the rows. Columns without labels are numbered, as x_1 or x_1_1."""
    if isinstance(member, pd.DataFrame):
        for title, values in member.items():
            if isinstance(title, int):
                title = f"{name}_{title}"
            yield "_".join(map(str, title)) if isinstance(title, tuple) else str(title), values
    elif isinstance(member, pd.Series):
        if not _only_numbers_rows(member.index):
            yield f"{name}_label", member.index.to_flat_index()
        yield name, member.reset_index(drop=True)
    elif np.ndim(member):
        labels: list[Sequence[Any]] = [range(1, length + 1) for length in member.shape]
        if isinstance(member, xr.DataArray):
            labels = [member.indexes.get(*pair) for pair in zip(member.dims, labels, strict=True)]
        if not isinstance(labels[0], range):
            yield f"{name}_label", labels[0]
        columns = np.asarray(member).reshape(len(member), math.prod(member.shape[1:])).T
        for place, values in zip(itertools.product(*labels[1:]), columns, strict=True):
            yield "_".join([name, *map(str, place)]), values
    elif member is not None:
        yield name, member


def _write_csv(frame: pd.DataFrame, path: Path) -> None:
    # Other programs read doubles, and the shortest text of a float32 is another double.
    narrow = [name for name, kind in frame.dtypes.items() if kind in (np.float16, np.float32)]
    frame = frame.astype(dict.fromkeys(narrow, float)) if narrow else frame
    # Arrow is far quicker at numbers. But in one column, it writes a missing value as a blank line.
    if frame.shape[1] > 1 and all(kind.kind in "iuf" for kind in frame.dtypes):
        columns = {name: pa.array(values, from_pandas=True) for name, values in frame.items()}
        pyarrow.csv.write_csv(pa.table(columns), path)
    else:
        frame.to_csv(path, index=False, lineterminator="\n")


def _write_parquet(frame: pd.DataFrame, path: Path) -> None:
    frame.to_parquet(path, index=False)


def _write_stata(frame: pd.DataFrame, path: Path) -> None:
    # Stata would hold the codes of categories, which must not pass for numbers that they stand for.
    for name in frame.select_dtypes("category"):
        if frame[name].cat.categories.inferred_type != "string":
            frame[name] = np.asarray(frame[name])
    with warnings.catch_warnings(action="ignore", category=pd.errors.InvalidColumnName):
        warnings.simplefilter("error", pd.errors.PossiblePrecisionLoss)
        frame.to_stata(path, write_index=False, version=118 if frame.shape[1] < 2**15 else 119)


class Format(NamedTuple):
    suffix: str
    writer: Callable[[pd.DataFrame, Path], None]

    def write(self, frame: pd.DataFrame, path: Path) -> None:
        try:
            self.writer(frame, path)
        except (ValueError, TypeError, NotImplementedError, Warning) as error:
            cause = " ".join(str(error).split()).rstrip(".")
            raise InputError(
                f"{path.name} cannot be written: {cause}. Choose another format, such as csv."
            ) from error


FORMATS = {
    "csv": Format(".csv", _write_csv),
    "parquet": Format(".parquet", _write_parquet),
    "stata": Format(".dta", _write_stata),
}
