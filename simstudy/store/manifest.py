"""The design that a folder shows, as plain data, so that opening it needs no user code."""

import json
import os
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from simstudy.arrays import IntArray
from simstudy.atomic import replacing
from simstudy.design.cells import Cell, Design
from simstudy.design.conditions import Conditions, Layout
from simstudy.design.settings import Label
from simstudy.errors import InputError
from simstudy.store.version import FORMAT, check_format
from simstudy.words import as_range


@dataclass(frozen=True)
class Method:
    """A method, with its cell in each condition (None where it does not apply)."""

    random: bool
    hidden: bool
    code: str
    dims: dict[str, tuple[str, ...]]
    cells: list[Cell | None]

    @property
    def settings(self) -> list[str | None]:
        return [cell and cell.settings for cell in self.cells]


@dataclass(frozen=True)
class Manifest:
    """What was last asked for. docs/store.md describes the fields."""

    name: str
    file: str | None
    seed: int
    batch_size: int | None
    conditions: Conditions
    replications: IntArray
    constants: dict[str, str]
    methods: dict[str, Method]
    truths: dict[str, list[Any]]
    measures: dict[str, dict[str, Any]]
    tables: dict[str, dict[str, Any]]
    figures: dict[str, dict[str, Any]]
    format: int = FORMAT
    # What only the method section needs, such as docstrings. No result or summary depends on it.
    about: dict[str, Any] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.conditions)

    @property
    def factors(self) -> dict[str, list[Label]]:
        return self.conditions.factors

    @property
    def visible(self) -> list[str]:
        """The user's own methods."""
        return [name for name, method in self.methods.items() if not method.hidden]

    def describe(self, condition: int) -> str:
        return self.conditions.describe(self.conditions.positions[condition])

    def overview(self) -> dict[str, str]:
        """The design in a few rows of text."""
        least, most = int(self.replications.min()), int(self.replications.max())
        rows = {
            "Conditions": f"{len(self):,}",
            "Replications": f"{least:,}" if least == most else f"{least:,} to {most:,}",
            "Methods": ", ".join(self.visible),
            "Seed": str(self.seed),
        }
        if self.batch_size:
            rows["Batch size"] = f"{self.batch_size:,}"
        layout = self.conditions.layout
        rows |= layout.descriptions
        if layout.aliases is not None:
            rows["Aliases"] = (
                "; ".join(layout.aliases) or "none among main effects and two-factor interactions"
            )
        for name, labels in self.conditions.without_unused_levels().factors.items():
            rows[f"Factor {name}"] = _levels_in_brief(name, labels, layout)
        return rows | {f"Constant {name}": text for name, text in self.constants.items()}

    def applied_to(self, stored: "Manifest") -> "Manifest":
        """A stored design with our measures, tables and figures."""
        if not self.conditions.same_as(stored.conditions) or any(
            name not in stored.methods or method.settings != stored.methods[name].settings
            for name, method in self.methods.items()
        ):
            raise InputError(
                "The study's conditions, settings or methods are not those of the folder. Use "
                "`simstudy run`, which computes only what is new."
            )
        shown = {name: getattr(self, name) for name in ("truths", "measures", "tables", "figures")}
        return replace(stored, about=stored.about | self.about, **shown)

    def to_json(self) -> str:
        data = {"format": self.format} | {
            each.name: getattr(self, each.name) for each in fields(self)
        }
        if not self.about:
            del data["about"]
        data |= vars(data.pop("conditions"))
        if (layout := data.pop("layout")) != Layout():
            data["layout"] = vars(layout)
        data["positions"] = self.conditions.positions.T.tolist()
        data["replications"] = self.replications.tolist()
        data["methods"] = {name: _pack_method(method) for name, method in self.methods.items()}
        return json.dumps(data, separators=(",", ":"))

    def save(self, path: Path) -> None:
        # A study inside the project is named from here, so that a copy finds its own.
        file, here = self.file, Path.cwd()
        if file and Path(file).is_relative_to(here) and path.absolute().is_relative_to(here):
            file = Path(os.path.relpath(file, path.parent)).as_posix()
        with replacing(path, durable=True) as partial:
            partial.write_text(replace(self, file=file).to_json(), encoding="utf-8")

    @classmethod
    def of(cls, design: Design, replications: IntArray, **rest: Any) -> "Manifest":
        grid = design.grid
        return cls(
            seed=design.program.seed,
            batch_size=design.program.batch_size,
            conditions=grid.conditions,
            replications=replications,
            constants={
                name: design.program.folder.shortened(setting.text)
                for name, setting in {**design.program.defaults, **grid.constants}.items()
                if name not in grid.suppliers
            },
            methods={
                name: Method(
                    node.random,
                    node.step.hidden,
                    design.program.code(name),
                    dict(node.step.dims),
                    design.cells[name],
                )
                for name, node in design.methods.items()
            },
            **rest,
        )

    @classmethod
    def read(cls, path: Path) -> "Manifest":
        try:
            data = json.loads(path.read_bytes())
            check_format(data["format"], path)
            return cls._from_data(data, path)
        except InputError:
            raise
        except (ValueError, LookupError, TypeError) as error:
            raise InputError(
                f"{path} is damaged. Delete it and run the study again with the same seed: "
                "the stored replications will be found."
            ) from error

    @classmethod
    def _from_data(cls, data: dict[str, Any], path: Path) -> "Manifest":
        data["file"] = data["file"] and os.path.normpath(path.parent.absolute() / data["file"])
        data["replications"] = np.array(data["replications"], dtype=np.int64)
        shape = len(data["factors"]), len(data["replications"])
        positions = np.array(data.pop("positions"), dtype=np.intp).reshape(shape).T
        explicit, layout = data.pop("explicit"), Layout(**data.pop("layout", {}))
        data["conditions"] = Conditions(data.pop("factors"), positions, explicit, layout)
        data["methods"] = {name: _unpack_method(name, m) for name, m in data["methods"].items()}
        return cls(**data)


def _levels_in_brief(factor: str, labels: list[Label], layout: Layout) -> str:
    if layout.is_range(factor) and len(labels) > 1:
        scale = layout.scales[factor]
        return f"{len(labels):,} levels from {min(labels)} to {max(labels)}, on a {scale} scale"
    exact = list(map(str, labels))
    # Levels that were computed or drawn have many more digits than anyone reads.
    brief = [f"{x:.5g}" if isinstance(x, float) and abs(x) < 1e5 else str(x) for x in labels]
    is_long = max(map(len, exact)) > 10 and len(set(brief)) == len(brief)
    texts = brief if is_long else exact
    if len(texts) <= 16:
        return ", ".join(texts)
    return as_range(texts) or ", ".join([*texts[:8], "...", texts[-1]])


def _pack(values: Iterable[Hashable]) -> dict[str, list[Any]]:
    """The distinct values, and which of them stands at each place."""
    numbers: dict[Hashable, int] = {}
    index = [numbers.setdefault(value, len(numbers)) for value in values]
    return {"values": list(numbers), "index": index}


def _unpack(values: Sequence[Any], index: Sequence[int]) -> list[Any]:
    return [values[k] for k in index]


def _pack_method(method: Method) -> dict[str, Any]:
    columns = {
        name: _pack(cell and getattr(cell, name) for cell in method.cells)
        for name in Cell._fields[1:]
    }
    return vars(method) | {"cells": columns}


def _unpack_method(name: str, data: dict[str, Any]) -> Method:
    labels = data["cells"]["labels"]
    labels["values"] = [
        tuple((dim, tuple(each)) for dim, each in value or ()) for value in labels["values"]
    ]
    rows = zip(*(_unpack(**data["cells"][column]) for column in Cell._fields[1:]), strict=True)
    data["cells"] = [None if row[0] is None else Cell(name, *row) for row in rows]
    data["dims"] = {output: tuple(dims) for output, dims in data["dims"].items()}
    return Method(**data)
