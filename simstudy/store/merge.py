"""Join the stores of several runs of one study."""

import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from simstudy.atomic import replacing
from simstudy.errors import InputError
from simstudy.store.manifest import Manifest
from simstudy.store.store import Store


def merge_stores(folders: Sequence[Path], out: Path) -> list[Path]:
    """Copy the folders' segments to `out`, under the union of their designs.

    Nothing is written unless they all belong together. Returns the damaged segments left out.
    """
    target = Store(out)
    stores = [Store(folder) for folder in folders]
    if target.manifest_path.exists():
        stores.append(target)
    manifest = stores[0].read_manifest()
    for store in stores[1:]:
        try:
            manifest = _union(manifest, store.read_manifest())
        except _MismatchError as error:
            raise InputError(
                f"{store.folder.parent} does not belong with {folders[0]}: {error}. "
                "Merge only runs of one study, with the same seed, code and constants."
            ) from None
    damaged = []
    for store in stores:
        damaged += store.scan().damaged
        for path in store.runs_folder.glob("[0-9]*.json"):
            _copy(path, target.runs_folder)
        for path, segment in store.segments.items():
            if segment.is_intact():
                _copy(path, target.segments_folder)
            else:
                damaged.append(path)
    target.scan().set_aside_damaged()
    manifest.save(target.manifest_path)
    return list(dict.fromkeys(damaged))


class _MismatchError(Exception):
    pass


def _differ(what: str, first: object, second: object) -> NoReturn:
    raise _MismatchError(f"its {what} is {second}, not {first}")


def _copy(path: Path, folder: Path) -> None:
    if not folder.exists() or not path.parent.samefile(folder):
        with replacing(folder / path.name, durable=True) as partial:
            shutil.copyfile(path, partial)


def _union(first: Manifest, second: Manifest) -> Manifest:
    for what in ("name", "seed", "batch_size"):
        if getattr(first, what) != getattr(second, what):
            _differ(what.replace("_", " "), getattr(first, what), getattr(second, what))
    if first.factors.keys() != second.factors.keys():
        _differ("list of factors", list(first.factors), list(second.factors))
    for name in first.constants.keys() & second.constants.keys():
        if first.constants[name] != second.constants[name]:
            _differ(f'constant "{name}"', first.constants[name], second.constants[name])

    conditions, places = first.conditions.union(second.conditions)

    def joined(ours: Sequence[Any], others: Sequence[Any], blank: Any, what: str) -> list[Any]:
        values = [*ours, *[blank] * (len(conditions) - len(ours))]
        for number, (place, value) in enumerate(zip(places, others, strict=False)):
            if values[place] is blank:
                values[place] = value
            elif value is not blank and repr(value) != repr(values[place]):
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
        if second.methods.get(name, method).code != method.code:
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
    )
