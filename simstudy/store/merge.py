"""Join the stores of several runs of one study."""

import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from simstudy.atomic import replacing
from simstudy.design.cells import Cell
from simstudy.errors import InputError
from simstudy.store.disk import files_in, is_intact, patiently
from simstudy.store.manifest import Manifest
from simstudy.store.store import Store
from simstudy.store.twins import find_twins

_ONE_STUDY = "Merge only runs of one study, with the same seed, code and constants."
_SPELLED_APART = (
    "A computed setting differs in its last digits, as it can between CPUs, and so has other "
    "draws. Run the shards in one folder, where they agree on it; or round the setting."
)
_DECIMAL = re.compile(r"\d+\.\d+(e[-+]\d+)?")


def merge_stores(folders: Sequence[Path], out: Path) -> list[Path]:
    """Copy the folders' segments to `out`, under the union of their designs.

    Nothing is written unless they all belong together. Returns the damaged segments left out.
    """
    target = Store(out)
    stores = [Store(folder) for folder in folders]
    if target.manifest_path.exists():
        stores.append(target)
    manifests = [store.read_manifest() for store in stores]
    twins = find_twins(record for store in stores for record in store.scan().records)
    manifest, *others = _without_code_never_run(manifests, stores)
    for store, other in zip(stores[1:], others, strict=True):
        try:
            manifest = _union(manifest, other, twins)
        except _MismatchError as error:
            raise InputError(
                f"{store.folder.parent} does not belong with {folders[0]}: {error}. "
                f"{_SPELLED_APART if _are_spelled_apart(stores[0], store) else _ONE_STUDY}"
            ) from None
    damaged = []
    for store in stores:
        damaged += store.damaged
        for path in files_in(store.runs_folder, "[0-9]*.json"):
            _copy(path, target.runs_folder)
        for path in store.segments:
            if patiently(partial(is_intact, path), path):
                _copy(path, target.segments_folder)
            else:
                damaged.append(path)
    target.scan().set_aside_damaged()
    manifest.save(target.manifest_path)
    return list(dict.fromkeys(damaged))


def _without_code_never_run(manifests: list[Manifest], stores: list[Store]) -> Iterator[Manifest]:
    """A method that one run left out may have been mended for another, whose code then counts."""
    pairs = zip(manifests, stores, strict=True)
    stored = [{n: m for n, m in each.methods.items() if store.has_rows(m)} for each, store in pairs]
    code = {name: method.code for each in manifests for name, method in each.methods.items()}
    code |= {name: method.code for each in stored for name, method in each.items()}
    for manifest, own in zip(manifests, stored, strict=True):
        kept = {n: m for n, m in manifest.methods.items() if n in own or m.code == code[n]}
        yield replace(manifest, methods=kept)


class _MismatchError(Exception):
    pass


def _differ(what: str, first: object, second: object) -> NoReturn:
    raise _MismatchError(f"its {what} is {second}, not {first}")


def _are_spelled_apart(first: Store, second: Store) -> bool:
    ours = {key: text for record in first.records for key, text in record.spellings.items()}
    theirs = (each for record in second.records for each in record.spellings.items())
    return any(ours.get(key, text) != text for key, text in theirs)


def _code(fingerprint: str) -> str:
    return fingerprint.rpartition("-")[0]


def _rounded(value: Any) -> str:
    """A truth as text, without the last digits, which depend on the CPU."""
    return _DECIMAL.sub(lambda number: f"{float(number[0]):.11e}", repr(value))


def _copy(path: Path, folder: Path) -> None:
    if not folder.exists() or not path.parent.samefile(folder):
        with replacing(folder / path.name, durable=True) as copy:
            shutil.copyfile(path, copy)


def _union(first: Manifest, second: Manifest, twins: Mapping[str, set[str]]) -> Manifest:
    for what in ("name", "seed", "batch_size"):
        if getattr(first, what) != getattr(second, what):
            _differ(what.replace("_", " "), getattr(first, what), getattr(second, what))
    if first.factors.keys() != second.factors.keys():
        _differ("list of factors", list(first.factors), list(second.factors))
    for name in first.constants.keys() & second.constants.keys():
        if first.constants[name] != second.constants[name]:
            _differ(f'constant "{name}"', first.constants[name], second.constants[name])

    conditions, places = first.conditions.union(second.conditions)

    def is_same(one: Any, other: Any) -> bool:
        if isinstance(one, Cell):
            accepted = {one.fingerprint, *twins.get(one.fingerprint, ())}
            return one.settings == other.settings and other.fingerprint in accepted
        return _rounded(one) == _rounded(other)

    twin_codes = {(_code(one), _code(other)) for one, each in twins.items() for other in each}

    def joined(ours: Sequence[Any], others: Sequence[Any], blank: Any, what: str) -> list[Any]:
        values = [*ours, *[blank] * (len(conditions) - len(ours))]
        for number, (place, value) in enumerate(zip(places, others, strict=False)):
            if values[place] is blank:
                values[place] = value
            elif value is not blank and not is_same(value, values[place]):
                raise _MismatchError(f"{what} has other settings at {second.describe(number)}")
        return values

    for name in first.methods.keys() ^ second.methods.keys():
        if len(first if name in first.methods else second) < len(conditions):
            raise _MismatchError(f'the method "{name}" is in only one, and would lack conditions')

    methods = {}
    for name, method in (second.methods | first.methods).items():
        ours, others = [
            each.methods[name].cells if name in each.methods else [] for each in (first, second)
        ]
        code = second.methods.get(name, method).code
        if code != method.code and (code, method.code) not in twin_codes:
            raise _MismatchError(f'its method "{name}" was run with other code')
        methods[name] = replace(method, cells=joined(ours, others, None, f'its method "{name}"'))
    truths = {
        name: joined(first.truths.get(name, []), second.truths.get(name, []), np.nan, f'"{name}"')
        for name in first.truths | second.truths
    }
    replications = np.pad(first.replications, (0, len(conditions) - len(first)))
    replications[places] = np.maximum(replications[places], second.replications)
    return replace(
        first,
        format=max(first.format, second.format),
        conditions=conditions,
        replications=replications,
        methods={name: methods[name] for name in first.methods | second.methods},
        truths=truths,
        measures=second.measures | first.measures,
        tables=second.tables | first.tables,
        figures=second.figures | first.figures,
        about=_joined_about(first.about, second.about),
    )


def _joined_about(first: Mapping[str, Any], second: Mapping[str, Any]) -> dict[str, Any]:
    """Each run's functions and levels; but how the design was chosen only if they agree."""
    joined = {key: value for key, value in first.items() if second.get(key) == value}
    for key in ("steps", "levels", "measures"):
        joined[key] = second.get(key, {}) | first.get(key, {})
    return joined | {"purpose": first.get("purpose") or second.get("purpose", "")}
