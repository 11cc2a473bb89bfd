"""Read a conditions file."""

# ruff: noqa: RUF009  (the calls in the defaults return dataclass fields)

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from simstudy.design.keys import check_keys, is_list, is_table, is_text, is_whole, key
from simstudy.design.levels import RANGE_KEYS
from simstudy.design.toml_file import read_toml
from simstudy.errors import InputError


def _tables(name: str) -> Any:
    expected = f"a list of tables, each begun with [[{name}]] in double brackets"
    return key(expected, lambda value: is_list(value, is_table), [])


@dataclass(frozen=True)
class ConditionsFile:
    """The keys of a conditions file. What it leaves out stays as the study has it."""

    study: str = key('text to name the study, as in study = "my_study.py"', is_text)
    seed: int | None = key("a whole number, 0 or more", lambda v: is_whole(v, 0), None)
    replications: int | None = key("a whole number, 1 or more", lambda v: is_whole(v, 1), None)
    constants: dict[str, Any] = key("a table, begun with [constants]", is_table, {})
    grid: dict[str, Any] | None = key("a table, begun with [grid]", is_table, None)
    sample: dict[str, Any] | None = key("a table, begun with [sample]", is_table, None)
    fraction: int | None = key("a number of conditions, such as 16", lambda v: is_whole(v, 1), None)
    cases: list[dict[str, Any]] | str | None = key(
        "a list of tables, each begun with [[cases]] in double brackets, or a file's name",
        lambda value: is_list(value, is_table) or is_text(value),
        None,
    )
    vary: dict[str, Any] = key(
        "a table for each method, begun like [vary.ridge]", lambda v: is_table(v, is_table), {}
    )
    exclude: list[dict[str, Any]] = _tables("exclude")
    table: list[dict[str, Any]] = _tables("table")
    figure: list[dict[str, Any]] = _tables("figure")


def read_conditions(path: Path) -> ConditionsFile:
    file = ConditionsFile(**check_keys(ConditionsFile, read_toml(path), "key"))
    for factor, levels in (file.grid or {}).items():
        if isinstance(levels, dict) and not levels.keys() & RANGE_KEYS:
            raise InputError(
                f'Factor "{factor}" is neither a list nor a range. '
                "Write [5, 10, 15] or { from = 5, to = 15, by = 5 }."
            )
    for section, entries in {"grid": file.grid or {}, "sample": file.sample or {}}.items():
        for name in ("seed", "replications", "fraction", "cases"):
            if name in entries and not isinstance(entries[name], list | dict):
                raise InputError(
                    f'"{name}" stands under [{section}]. Move it above the first [section].'
                )
    for kind, declared in {"table": file.table, "figure": file.figure}.items():
        names = [each.get("name") for each in declared]
        for number, each in enumerate(names):
            if each is None or each in names[:number]:
                raise InputError(f'[[{kind}]] number {number + 1} needs a name = "..." of its own.')
    return file
