"""Values on their way to and from R. The library rdata reads and writes R's format.

The mapping is our own, as rdata's loses a factor's order and its missing values. values.R makes a
value plain before it is sent, with the attributes `kind`, `shape` and `labels`.
"""

import dataclasses
import io
import struct
from collections.abc import Mapping, Sequence
from numbers import Number
from pathlib import PurePath
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from rdata.conversion.to_r import build_r_list, build_r_object
from rdata.missing import R_FLOAT_NA, R_INT_NA
from rdata.parser import CharFlags, RData, RExtraInfo, RObject, RObjectType, RVersions, parse_data
from rdata.unparser._xdr import UnparserXDR

from simstudy.design.foreign import ForeignError

_VERSIONS = RVersions(2, 0x40200, 0x20300)
_LARGEST_INTEGER, _LARGEST_EXACT = 2**31 - 1, 2**53
_SECONDS_IN_A_DAY = 86_400
_EPOCH = pd.Timestamp("1970-01-01", tz="UTC").as_unit("s")  # In nanoseconds, time ends in 2262.
_UTF8_TEXT = CharFlags.UTF8 << 12 | RObjectType.CHAR.value
_TEXT_HEADER = struct.Struct(">2i")
_MISSING_TEXT = _TEXT_HEADER.pack(RObjectType.CHAR.value, -1)
_TYPES = {"b": RObjectType.LGL, "f": RObjectType.REAL, "c": RObjectType.CPLX}


class _Writer(UnparserXDR):
    """rdata makes an array of every length and header, which takes most of its time."""

    def unparse_int(self, value: int | np.int32) -> None:
        self.file.write(struct.pack(">i", value))

    def unparse_r_object(self, obj: RObject | bytes) -> None:
        if isinstance(obj, bytes):  # A text, from `_char`.
            self.file.write(obj)
        else:
            super().unparse_r_object(obj)


def encode_arguments(arguments: Mapping[str, Any]) -> bytes:
    """A named list, for R's `unserialize`."""
    objects = []
    for name, value in arguments.items():
        try:
            objects.append(_to_r(value))
        except TypeError as error:
            raise ForeignError("TypeError", f'"{name}" cannot be sent to R: {error}') from None
    file = io.BytesIO()
    _Writer(file).unparse_r_data(
        RData(_VERSIONS, RExtraInfo(None), _list(objects, list(arguments)))
    )
    return file.getvalue()


def decode(serialised: bytes) -> Any:
    return _from_r(parse_data(serialised, extension=".rds").object)


def decode_outputs(serialised: bytes) -> list[tuple[str, Any]]:
    """A method's outputs with their names; with none, an empty name."""
    value = decode(serialised)
    if isinstance(value, pd.DataFrame):
        return [(name, column.to_numpy()) for name, column in value.items()]
    return list(value.items()) if isinstance(value, dict | pd.Series) else [("", value)]


def _to_r(value: Any) -> RObject:
    if value is None:
        return build_r_object(RObjectType.NILVALUE)
    if isinstance(value, pd.DataFrame):
        return _frame(value)
    if isinstance(value, pd.Series):
        return _column(value, names=_labels(value.index))
    if isinstance(value, pd.Categorical | pd.Index | pd.api.extensions.ExtensionArray):
        return _column(pd.Series(value))
    if isinstance(value, xr.DataArray):
        labels = [_labels(value.get_index(dim)) for dim in value.dims]
        axes = [each or _to_r(None) for each in labels]
        dimnames = _list(axes, list(map(str, value.dims))) if any(labels) else None
        if value.ndim == 1:
            return _array(value.to_numpy(), names=labels[0])
        return _array(value.to_numpy(), dimnames=dimnames)
    if isinstance(value, np.ndarray) and value.ndim:
        return _array(value)
    if hasattr(value, "_asdict"):
        value = value._asdict()
    elif dataclasses.is_dataclass(value):
        value = {each.name: getattr(value, each.name) for each in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return _list(list(map(_to_r, value.values())), list(map(str, value)))
    if isinstance(value, list | tuple | range):
        return _of_scalars(value) or _list(list(map(_to_r, value)))
    if scalar := _of_scalars([value.item() if isinstance(value, np.ndarray) else value]):
        return scalar
    raise TypeError(
        f"R has nothing like a {type(value).__name__}. Give it numbers, text, arrays, data frames, "
        "or lists and dicts of those."
    )


def _of_scalars(values: Sequence[Any], **attributes: RObject | None) -> RObject | None:
    """A vector, if the values are all of one kind. Whole numbers are doubles, as typed in R."""
    missing = np.array([each is None or each is pd.NA for each in values], dtype=bool)
    known = [each for each, absent in zip(values, missing, strict=True) if not absent]
    if not len(values):
        return None
    if known and all(isinstance(each, str | PurePath) for each in known):
        return _texts(
            [None if m else str(v) for v, m in zip(values, missing, strict=True)], **attributes
        )
    if not all(isinstance(each, Number | np.bool_) for each in known):
        return None
    are_flags = all(isinstance(each, bool | np.bool_) for each in known)
    numbers = np.array(known, dtype=bool if are_flags else None)
    if numbers.dtype.kind in "iuO":
        numbers = _as_doubles(numbers)
    whole = np.zeros(len(values), numbers.dtype)
    whole[~missing] = numbers
    return _numbers(whole, missing, **attributes)


def _as_doubles(numbers: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    if numbers.size and max(numbers.max(), -int(numbers.min())) > _LARGEST_EXACT:
        raise TypeError("R would round a whole number above 2**53. Send it as text, or a float.")
    return numbers.astype(float)


def _array(array: np.ndarray[Any, Any], **attributes: RObject | None) -> RObject:
    if array.ndim > 1:
        attributes = {"dim": _numbers(np.array(array.shape)), **attributes}
    flat = np.ma.getdata(array).ravel(order="F")  # R fills an array column by column.
    if flat.dtype.kind in "biufc":
        missing = np.ma.getmaskarray(array).ravel(order="F") if np.ma.is_masked(array) else None
        return _numbers(np.asarray(flat), missing, **attributes)
    return _column(pd.Series(flat), **attributes)


def _numbers(numbers: np.ndarray[Any, Any], missing: Any = None, **more: RObject | None) -> RObject:
    is_whole = numbers.dtype.kind in "iu"
    if is_whole and numbers.size and max(numbers.max(), -int(numbers.min())) > _LARGEST_INTEGER:
        numbers = _as_doubles(numbers)
    kind = numbers.dtype.kind
    dtype = {"f": np.float64, "c": np.complex128}.get(kind, np.int32)
    values: Any = numbers.astype(dtype, copy=missing is not None)
    if missing is not None:
        values[missing] = R_FLOAT_NA if kind in "fc" else R_INT_NA
    return _object(_TYPES.get(kind, RObjectType.INT), values, more)


def _column(column: pd.Series, **attributes: RObject | None) -> RObject:
    """What pandas takes for missing is NA."""
    dtype, values = column.dtype, column.array
    if isinstance(dtype, pd.CategoricalDtype):
        attributes["levels"] = _texts(list(map(str, dtype.categories)))
        attributes["class"] = _texts(["ordered", "factor"] if dtype.ordered else ["factor"])
        return _numbers(values.codes.astype(np.int32) + 1, values.codes < 0, **attributes)
    missing = np.asarray(values.isna())
    if dtype.kind in "biufc":
        numbers = values.to_numpy(getattr(dtype, "numpy_dtype", dtype), na_value=0)
        return _numbers(numbers, missing, **attributes)
    if dtype.kind == "M":
        seconds = (pd.to_datetime(column, utc=True) - _EPOCH).dt.total_seconds()
        # pandas has no type for days, and a slope on R's times would be one per second.
        if column.dt.tz is None and not (seconds % _SECONDS_IN_A_DAY).any():
            attributes["class"] = _texts(["Date"])
            return _numbers(seconds.to_numpy() / _SECONDS_IN_A_DAY, missing, **attributes)
        zone = getattr(column.dt.tz, "key", None) or getattr(column.dt.tz, "zone", "UTC")
        attributes |= {"class": _texts(["POSIXct", "POSIXt"]), "tzone": _texts([zone])}
        return _numbers(seconds.to_numpy(), missing, **attributes)
    items = [
        None if absent else each for each, absent in zip(column.tolist(), missing, strict=True)
    ]
    if not items or set(map(type, items)) - {type(None)} == {str}:
        return _texts(items, **attributes)
    return _of_scalars(items, **attributes) or _object(
        RObjectType.VEC, list(map(_to_r, items)), attributes
    )


def _frame(frame: pd.DataFrame) -> RObject:
    index = frame.index if frame.index.name is None else frame.index.astype(str)
    rows = _labels(index) if index.is_unique else None
    attributes = {
        "names": _texts(list(map(str, frame.columns))),
        "class": _texts(["data.frame"]),
        "row.names": rows or _object(RObjectType.INT, np.array([R_INT_NA, -len(frame)]), {}),
    }
    return _object(RObjectType.VEC, [_column(each) for _, each in frame.items()], attributes)


def _labels(index: pd.Index) -> RObject | None:
    """Whole numbers are mere positions, which R counts in its own way."""
    return None if index.dtype.kind in "iu" else _texts(list(map(str, index)))


def _texts(texts: Sequence[str | None], **attributes: RObject | None) -> RObject:
    return _object(RObjectType.STR, list(map(_char, texts)), attributes)


def _char(text: str | None) -> bytes:
    """One text as R's format has it. rdata's object for it would take ten times as long."""
    if text is None:
        return _MISSING_TEXT
    content = text.encode()
    return _TEXT_HEADER.pack(_UTF8_TEXT, len(content)) + content


def _list(objects: list[RObject], names: Sequence[str] = ()) -> RObject:
    return _object(RObjectType.VEC, objects, {"names": _texts(names) if names else None})


def _object(kind: RObjectType, value: Any, attributes: Mapping[str, RObject | None]) -> RObject:
    pairs = [
        (build_r_object(RObjectType.SYM, value=_char(name)), each)
        for name, each in attributes.items()
        if each is not None
    ]
    listed = build_r_list(pairs) if pairs else None
    return build_r_object(kind, value=value, is_object="class" in attributes, attributes=listed)


def _from_r(value: RObject) -> Any:
    if value.info.type is RObjectType.NILVALUE:
        return None
    attributes = _attributes(value)
    if value.info.type is RObjectType.VEC:
        return _from_list(value.value, attributes)
    array = _vector(value, attributes)
    if not isinstance(array, np.ndarray):
        return array
    if "shape" in attributes:
        array = array.reshape(attributes["shape"].value, order="F")
    if "labels" not in attributes:
        return array if array.size != 1 or "shape" in attributes else array.tolist()[0]
    axes = [None if each.value is None else _strings(each) for each in attributes["labels"].value]
    if array.ndim == 1:
        return pd.Series(array, axes[0])
    names = _attributes(attributes["labels"]).get("names")
    given = _strings(names) if names else [""] * array.ndim
    dims = [name or f"dim_{k}" for k, name in enumerate(given)]
    coords = {dim: axis for dim, axis in zip(dims, axes, strict=True) if axis is not None}
    return xr.DataArray(array, coords, dims)


def _from_list(items: list[RObject], attributes: Mapping[str, RObject]) -> Any:
    names = _strings(attributes["names"]) if "names" in attributes else []
    if "kind" in attributes:
        index = _strings(attributes["rows"]) if "rows" in attributes else None
        columns = dict(enumerate(map(_from_column, items)))
        frame = pd.DataFrame(columns, index or pd.RangeIndex(attributes["size"].value[0]))
        return frame.set_axis(names, axis="columns")
    if not any(names):
        return list(map(_from_r, items))
    if not all(names) or len(set(names)) < len(names):
        raise ForeignError("RError", "A list for Python needs distinct names, or none at all.")
    return dict(zip(names, map(_from_r, items), strict=True))


def _from_column(column: RObject) -> Any:
    if column.info.type is RObjectType.VEC:
        return pd.array(list(map(_from_r, column.value)), dtype=object)
    values = _vector(column, _attributes(column))
    if isinstance(values, np.ndarray) and np.ma.is_masked(column.value):
        return pd.array(values, "boolean" if column.info.type is RObjectType.LGL else "Int64")
    return values


def _vector(value: RObject, attributes: Mapping[str, RObject]) -> Any:
    """A flat array, a Categorical or a DatetimeIndex. Numbers have NaN for NA, and texts None."""
    if value.info.type is RObjectType.STR:
        return np.array(_strings(value), dtype=object)
    values, kind = value.value, _strings(attributes["kind"]) if "kind" in attributes else []
    if "levels" in attributes:
        levels = ["NA" if each is None else each for each in _strings(attributes["levels"])]
        codes = np.ma.filled(values, 0) - 1
        return pd.Categorical.from_codes(codes, levels, ordered=kind == ["ordered"])
    if np.ma.is_masked(values):
        return values.astype(float).filled(np.nan)
    if values.dtype.kind == "f":
        values[np.isnan(values)] = np.nan  # R's own NA makes NumPy warn.
    if kind == ["time"]:
        (zone,) = _strings(attributes["zone"]) if "zone" in attributes else [None]
        return pd.to_datetime(values, unit="s", utc=True).tz_convert(zone)
    return values.astype(np.int64) if values.dtype.kind == "i" else values


def _strings(vector: RObject) -> list[Any]:
    """Those of R's own attributes come one by one, and values.R has joined all others."""
    if (sizes := _attributes(vector).get("sizes")) is None:
        return [None if c.value is None else c.value.decode(errors="replace") for c in vector.value]
    joined, ends = vector.value[0].value, np.cumsum(sizes.value.clip(0))
    return [
        None if size < 0 else joined[end - size : end].decode(errors="replace")
        for size, end in zip(sizes.value.tolist(), ends.tolist(), strict=True)
    ]


def _attributes(value: RObject) -> dict[str, RObject]:
    found, rest = {}, value.attributes
    while rest is not None and rest.tag is not None:
        symbol = rest.tag.referenced_object or rest.tag
        found[symbol.value.value.decode()], rest = rest.value
    return found
