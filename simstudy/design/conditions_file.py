"""Read a conditions file."""

import tomllib
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from simstudy.design.levels import RANGE_KEYS
from simstudy.errors import InputError, suggest


class ConditionsFile(BaseModel):
    """The keys of a conditions file. What it leaves out stays as the study has it."""

    model_config = ConfigDict(extra="forbid", strict=True, frozen=True)

    study: str
    seed: int | None = Field(default=None, ge=0)
    replications: int | None = Field(default=None, ge=1)
    constants: dict[str, Any] = {}
    grid: dict[str, Any] | None = None
    cases: list[dict[str, Any]] | None = None
    exclude: list[dict[str, Any]] = []
    table: list[dict[str, Any]] = []
    figure: list[dict[str, Any]] = []


def read_conditions(path: Path) -> ConditionsFile:
    try:
        file = ConditionsFile.model_validate(tomllib.loads(path.read_text(encoding="utf-8-sig")))
    except UnicodeDecodeError as error:
        raise InputError(
            "The file is not UTF-8 text, as TOML must be. Save it as UTF-8."
        ) from error
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"The file is not valid TOML: {error}. Correct that line.") from error
    except ValidationError as error:
        # An unknown key explains a missing one, so it comes first.
        first = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
        raise InputError(_explain(first)) from error
    for factor, levels in (file.grid or {}).items():
        if isinstance(levels, dict) and not any(key in levels for key in RANGE_KEYS):
            raise InputError(
                f'Factor "{factor}" is neither a list nor a range. '
                "Write [5, 10, 15] or { from = 5, to = 15, by = 5 }."
            )
    for name in ("seed", "replications"):
        if name in (file.grid or {}) and not isinstance((file.grid or {})[name], list | dict):
            raise InputError(f'"{name}" stands under [grid]. Move it above the first [section].')
    for kind, declared in {"table": file.table, "figure": file.figure}.items():
        names = [each.get("name") for each in declared]
        for number, each in enumerate(names):
            if each is None or each in names[:number]:
                raise InputError(f'[[{kind}]] number {number + 1} needs a name = "..." of its own.')
    return file


def _explain(problem: Any) -> str:
    key = str(problem["loc"][0])
    if problem["type"] == "extra_forbidden":
        return f'Unknown key "{key}". {suggest(key, ConditionsFile.model_fields)}'
    if problem["type"] == "missing":
        return 'The first line should name the study, such as study = "my_study.py".'
    if problem["type"] == "list_type":
        return f'"{key}" is a list of tables. Begin each with [[{key}]], in double brackets.'
    return f'"{key}" is {problem["input"]!r}. {problem["msg"]}.'
